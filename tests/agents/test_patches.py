"""check_patch."""

from types import SimpleNamespace

import pytest

from reflect_lsp.app.checks import check_patch, patched_files
from reflect_lsp.findings import UsageError
from tests.agents.shop import CART, ORDERS, RATED, RUN, SHORT, STRICT, TESTS, diff, places

PLAIN = diff("cart.py", CART, STRICT)
RENAME = "diff --git a/cart.py b/basket.py\nsimilarity index 100%\nrename from cart.py\nrename to basket.py\n"


async def test_it_names_a_broken_caller_and_a_mended_fault_but_not_one_that_stays(shop, ask):
    old = "print(first)\n\n\ndef later():\n    return second\n"
    shop.write("notes.py", old)
    patch = diff("cart.py", CART, RATED) + diff("notes.py", old, old.replace("first", "1"))
    answer = await ask("check_patch", patch=patch)
    assert places(answer.data["breaks"]) == [("orders.py", 5)]
    assert places(answer.data["mends"]) == [("notes.py", 1)]
    assert answer.text.startswith("The patch would bring in 1 finding and mend 1.")


async def test_files_are_added_and_renamed_also_outside_git(project, ask):
    project.write("pyproject.toml", "")
    project.write("cart.py", CART + "print(old_fault)\n")
    project.write("orders.py", ORDERS)
    added = "diff --git a/new/use.py b/new/use.py\nnew file mode 100644\n" + diff(
        "new/use.py", None, "print(x)\n"
    )
    data = (await ask("check_patch", patch=RENAME + added)).data
    assert sorted(places(data["breaks"])) == [("new/use.py", 1), ("orders.py", 1)]
    assert (data["mends"], data["status"]) == ([], "complete")


async def test_deleting_a_file_breaks_its_users(shop, ask):
    data = (await ask("check_patch", patch=diff("cart.py", CART, None))).data
    assert sorted(places(data["breaks"])) == [("orders.py", 1), ("test_cart.py", 1)]


async def test_a_comment_that_silences_neither_mends_nor_hides(shop, ask):
    shop.write("notes.py", "print(first)\n")
    new = "print(first)  # noqa  # type: ignore\nprint(second)  # noqa  # type: ignore\n"
    data = (await ask("check_patch", patch=diff("notes.py", "print(first)\n", new))).data
    assert (places(data["breaks"]), data["mends"]) == ([("notes.py", 2)], [])


async def test_a_test_is_mended_by_passing_and_not_by_going(shop, ask):
    shop.write("cart.py", SHORT)
    data = (await ask("check_patch", RUN, patch=diff("cart.py", SHORT, CART))).data
    assert (data["breaks"], places(data["mends"])) == ([], [("cart.py", 2)])
    data = (await ask("check_patch", RUN, patch=diff("test_cart.py", TESTS, None))).data
    assert data["mends"] == []
    assert any("Not shown to be mended" in note for note in data["notes"])


@pytest.mark.parametrize("proof_grants", [False, True])
@pytest.mark.parametrize("command", [None, "python -m pytest --junitxml={junit} {files}"])
async def test_a_patch_runs_as_a_models_test_does(shop, ask, monkeypatch, command, proof_grants):
    monkeypatch.setenv("SHOP_REGION", "northern-isles")
    shop.write(".gitignore", "notes.txt\n__pycache__/\n")
    shop.write("notes.txt", "private")
    seen = "len(os.getenv('SHOP_' + 'REGION', '')), 'notes.txt' in os.listdir()"
    peek = f"    import os\n    raise ValueError(({seen}))\n"
    settings = {
        "run": True,
        "run_variables": ["SHOP_REGION"],
        "proof_grants": proof_grants,
        "test_command": command,
    }
    data = (await ask("check_patch", settings, patch=diff("test_cart.py", TESTS, TESTS + peek))).data
    assert f"({14 if proof_grants else 0}, False)" in str(data["breaks"] + data["failures"])


@pytest.mark.parametrize(
    "patch",
    [
        PLAIN,
        f"```diff\n{PLAIN}```\n",
        PLAIN.rstrip("\n"),
        PLAIN + "\n\n",
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n \n", "\n\n"),
        PLAIN.replace("a/", "").replace("b/", ""),
        PLAIN.replace("a/", "i/").replace("b/", "w/"),
        PLAIN.replace("a/", "old/").replace("b/", "new/"),
        PLAIN.replace("@@ -3,6 +3,6 @@", "@@ -1,2 +1,2 @@"),
        "--- a/cart.py\n+++ b/cart.py\n@@ -6 +6 @@\n-    if amount >= 100:\n+    if amount > 100:\n",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_a_diff_is_read_as_models_write_it(project, patch, newline):
    path = project.write("cart.py", CART.replace("\n", newline).encode())
    patched = await patched_files(patch, project.root)
    assert patched.contents == {path: STRICT.replace("\n", newline).encode()}


@pytest.mark.parametrize(
    "command",
    [
        "diff HEAD",
        "-c diff.mnemonicPrefix=true diff HEAD",
        "-c diff.mnemonicPrefix=true diff --cached",
        "diff HEAD --no-prefix",
        "diff HEAD --src-prefix=old/ --dst-prefix=new/",
    ],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [("a/my cart.py", STRICT), ("b/new.py", ORDERS), ("a/my cart.py", None), ("b/moved.py", CART)],
)
async def test_a_patch_may_have_any_of_gits_prefixes(project, command, name, text):
    old = project.write("a/my cart.py", CART)
    project.commit()
    expected = {old: None} if text in (None, CART) else {}
    if expected:
        old.unlink()
    if text:
        expected[project.write(name, text)] = text.encode()
    project.git("add", "--all")
    patch = project.git(*command.split())
    project.git("reset", "--hard")
    assert (await patched_files(patch, project.root)).contents == expected


async def test_paths_may_count_from_the_top_of_the_repository(project):
    path = project.write("service/cart.py", CART)
    project.commit()
    for name in ("cart.py", "service/cart.py"):
        patched = await patched_files(diff(name, CART, STRICT), path.parent)
        assert list(patched.contents) == [path]


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ("", "give a unified diff"),
        ("*** Begin Patch\n*** Update File: cart.py\n@@\n-a\n+b\n*** End Patch\n", "give a unified diff"),
        (diff("cart.py", SHORT, CART), "does not apply.*cart.py"),
        (diff("absent.py", CART, SHORT), "does not apply.*absent.py"),
        (diff("cart.py", None, SHORT), "already exists"),
        (diff(".env", "password = guess\n", ""), "ignored by git"),
        (diff("inner/a.py", None, CART), "another repository"),
        (diff(".git/config", None, "x\n"), "belongs to git"),
        ("diff --git a/l b/l\nnew file mode 120000\n" + diff("l", None, "cart.py\n"), "a link"),
        pytest.param("+" * 2_000_001, "larger than the limit", id="large"),
    ],
)
async def test_a_patch_that_cannot_be_checked_is_refused(shop, ask, patch, reason):
    (shop.root / "inner/.git").mkdir(parents=True)
    with pytest.raises(UsageError, match=reason):
        await ask("check_patch", patch=patch)


async def test_both_halves_share_one_time_limit(shop, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("reflect_lsp.model.budget.time", clock)

    def on_stage(stage):
        if "mends" in stage:
            clock.monotonic = lambda: 601

    patch = await patched_files(PLAIN, shop.root)
    report, _ = await check_patch(shop.root, patch, RUN | {"max_seconds": 600}, on_stage)
    (failure,) = report.failures
    assert failure.message.startswith("in looking for what the patch mends: the time limit of 600 s ran out")


async def test_a_patch_opens_no_ignored_module_by_importing_it(shop, ask):
    shop.write(".gitignore", "private.py\n__pycache__/\n")
    shop.write("private.py", "PLAN = 'northern isles'\n")
    peek = "    import private\n    raise ValueError(private.PLAN)\n"
    data = (await ask("check_patch", RUN, patch=diff("test_cart.py", TESTS, TESTS + peek))).data
    assert "northern" not in str(data) and "private" in str(data["breaks"] + data["failures"])
