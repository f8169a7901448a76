"""A branch's list keeps each finding until a newer review of its code no longer makes it."""

import pytest

from tests.editors import scene
from tests.notebooks.samples import CHECK, PROSE, TOTAL, notebook
from tests.support.model import claim, error
from tests.support.projects import Folder
from tests.support.session import editing

SOUND = "def one():\n    return 1\n\n\ndef two():\n    return 2\n"
FAULTY = "def one():\n    return 1 + 1\n\n\ndef two():\n    return 2 + 2\n"
PRICES = "def price(item):\n    return item\n"
BROKEN_PRICES = PRICES.replace("(item)", "(item, tax)")
SHOP = "from prices import price\n\nprice(1)\n"


def branch(folder, base, work):
    for files in (base, work):
        for name, text in files.items():
            folder.write(name, text)
        folder.commit()
        folder.git("switch", "--quiet", "--force-create", "work")


@pytest.mark.parametrize("on_save", ["all", "edited", "off"])
async def test_the_unfixed_findings_outlast_a_fix_a_comment_a_save_and_closing(project, model, on_save):
    branch(project, {"shop.py": SOUND}, {"shop.py": FAULTY})
    model.flags(claim("one", "1 + 1"), claim("two", "2 + 2", severity="critical"))
    async with editing(project, "visual-studio-code", options={"onSave": on_save}) as editor:
        await editor.execute("reflect.reviewChanges")
        assert await editor.listed() == {"shop.py": [("logic", 6), ("logic", 2)]}
        for old, new in (("1 + 1", "1"), ("    return 2", "    # A comment.\n    return 2")):
            shop = await editor.open("shop.py")
            shop.replace(old, new)
            shop.start_save()
            shop.close()
            await editor.comes_to_list({"shop.py": ["logic"]})
        assert editor.shown_in("shop.py") == [("logic", 7)]
        (file,) = editor.reviews[project.root.as_uri()].files
        assert file.state == ("waiting" if on_save == "off" else "reviewed")


async def test_a_model_that_fails_withdraws_nothing_from_the_list(project, model):
    branch(project, {"shop.py": SOUND}, {"shop.py": FAULTY})
    model.on("critique", {"findings": [claim("two", "2 + 2")]}, error(401, "No"))
    async with editing(project, "visual-studio-code") as editor:
        await editor.execute("reflect.reviewChanges")
        editor.write("shop.py", FAULTY.replace("two()", "two(unused=0)"))
        await editor.execute("reflect.reviewChanges")
        assert await editor.listed() == {"shop.py": [("logic", 6)]}
        assert editor.reviews[project.root.as_uri()].files[0].state == "waiting"


async def test_a_mended_signature_ends_the_finding_in_its_closed_caller(project):
    branch(project, {"prices.py": PRICES, "shop.py": SHOP}, {"prices.py": BROKEN_PRICES})
    async with editing(project) as editor:
        await editor.execute("reflect.reviewChanges")
        assert editor.shown_in("shop.py") == [("wrong-arguments", 3)]
        prices = await editor.open("prices.py")
        prices.replace("tax", "tax=0")
        await prices.save()
        await editor.comes_to_list({})
        assert (editor.shown_in("shop.py"), prices.status.state) == ([], "clean")


async def test_a_broken_caller_outlasts_a_commit_and_closing_until_it_is_mended(project):
    branch(project, {"prices.py": PRICES, "shop.py": SHOP}, {})
    async with editing(project, "visual-studio-code") as editor:
        prices = await editor.open("prices.py")
        prices.replace(PRICES, BROKEN_PRICES)
        await prices.save()
        project.commit()
        await prices.save()
        assert (editor.shown_in("shop.py"), prices.status.state) == ([("wrong-arguments", 3)], "findings")
        prices.close()
        editor.write("shop.py", f"# A comment.\n{SHOP}")
        await editor.until(lambda: editor.shown_in("shop.py") == [("wrong-arguments", 4)])
        editor.write("prices.py", PRICES)
        await editor.until(lambda: editor.shown_in("shop.py") == [])


async def test_a_commit_in_a_linked_work_tree_is_noticed(project):
    branch(project, {"shop.py": SOUND}, {})
    linked = Folder(project.root.parent / "linked")
    project.git("worktree", "add", "--quiet", linked.root, "main")
    linked.write("shop.py", "print(nope)\n")
    async with editing(linked) as editor:
        await editor.execute("reflect.reviewChanges")
        await editor.comes_to_list({"shop.py": ["undefined-name"]})
        linked.commit()
        await editor.comes_to_list({})


async def test_every_folder_is_reviewed_and_one_outside_git_stops_no_other(project):
    one, two, loose = (Folder(project.root / name) for name in ("one", "two", "loose"))
    branch(one, {"a.py": "x = 1\n"}, {})
    branch(
        two,
        {"a.py": "x = 1\n"},
        {"a.py": "x = nope\n", "Cargo.lock": "version = 3\n", "A.java": "class A {}\n"},
    )
    async with editing(project, folders=[one.root, loose.root, two.root]) as editor:
        await editor.execute("reflect.reviewChanges", {"uri": (one.root / "a.py").as_uri()})
        assert await editor.listed(one.root) == {}
        files = editor.reviews[two.root.as_uri()].files
        assert [(file.path, file.state, len(file.findings)) for file in files] == [
            ("a.py", "reviewed", 1),
            ("A.java", "skipped", 0),
            ("Cargo.lock", "skipped", 0),
        ]
        assert ("model" in files[1].detail, "lock file" in files[2].detail) == (True, True)
        assert "1 finding in your changes" in editor.messages[-1]
        assert "loose: it is not in a git repository" in editor.messages[-1]


@pytest.mark.parametrize("profile", ["neovim", "visual-studio-code"])
async def test_an_unsaved_fix_of_two_files_shows_nothing_until_half_of_it_is_discarded(
    project, model, profile
):
    scene.script_order(project, model)
    async with editing(project, profile) as editor:
        order = await editor.open("order.py")
        (finding,) = (await order.command("reviewFile"))["findings"]
        assert (await order.command("fix", id=finding["id"]))["applied"]
        await order.comes_to("clean")
        assert (order.text, order.shown) == (scene.NEW_ORDER, [])
        editor.buffers[(project.root / "tax.py").as_uri()].close()
        await editor.until(lambda: [rule for rule, _ in order.shown] == ["wrong-arguments"])


async def test_a_dismissal_is_undone_in_a_closed_file_and_keeps_its_message_after_a_restart(project):
    branch(project, {"shop.py": SOUND}, {"shop.py": "print(nope)\n"})
    uri = (project.root / "shop.py").as_uri()
    async with editing(project, "visual-studio-code") as editor:
        (finding,) = (await editor.execute("reflect.reviewChanges"))["findings"]
        await editor.execute("reflect.dismiss", {"uri": uri, "id": finding["id"]})
        await editor.comes_to_list({})
        editor.offers[0][1].set_result(None)
        await editor.comes_to_list({"shop.py": ["undefined-name"]})
        assert editor.shown_in("shop.py") == [("undefined-name", 1)]
        await editor.execute("reflect.dismiss", {"uri": uri, "id": finding["id"]})
    async with editing(project) as editor:
        (entry,) = (await editor.execute("reflect.dismissals", {"uri": project.root.as_uri()}))["dismissals"]
        assert entry["message"] == "Undefined name `nope`"


async def test_a_closed_notebooks_finding_names_its_cell_and_a_reloaded_file_is_not_unsaved(project):
    branch(
        project,
        {"a.ipynb": notebook([TOTAL]), "b.py": "x = 1\n"},
        {"a.ipynb": notebook([TOTAL, PROSE, CHECK])},
    )
    async with editing(project, "visual-studio-code") as editor:
        reloaded = await editor.open("b.py")
        project.write("b.py", "x = 2\n")
        reloaded.replace("1", "2")
        await editor.execute("reflect.reviewChanges")
        assert "unsaved" not in editor.messages[-1]
        assert {finding.cell for finding in editor.reviews[project.root.as_uri()].files[0].findings} == {3}
        reloaded.replace("2", "3")
        await editor.execute("reflect.reviewChanges")
        assert "what is unsaved in b.py" in editor.messages[-1]


async def test_two_claims_on_one_line_are_each_named_proved_and_explained(project, model):
    branch(project, {"shop.py": SOUND}, {"shop.py": SOUND.replace("return 1", "return int(1.0) + abs(-1)")})
    test = {
        "path": "test_one.py",
        "source": "from shop import one\n\n\ndef test_one():\n    assert one() == 1\n",
    }
    said = {"int(1.0)": "One is added twice", "abs(-1)": "The sign is lost"}
    kinds = dict(zip(said, ("logic", "edge-case"), strict=True))
    model.flags(
        *(
            claim("one", q, message=m, category=kinds[q], severity="minor", explanation="It gives 2.")
            for q, m in said.items()
        )
    )
    model.on(
        "verdict",
        lambda request: {"upheld": True, "reason": "so", "test": test if len(request.messages) < 3 else None},
    )
    async with editing(project, "visual-studio-code", options={"run": True, "sandbox": False}) as editor:
        await editor.execute("reflect.reviewChanges")
        shop = await editor.open("shop.py")
        for message in said.values():
            assert await shop.take(await shop.action("return int", f"Prove this: {message}")) == {
                "outcome": "reproduced"
            }
        await shop.save()
        await editor.listed()
        (file,) = editor.reviews[project.root.as_uri()].files
        assert [(f.grounding, f.proof.path) for f in file.findings] == [("reproduced", "test_one.py")] * 2
        titles = [action.title for action in await shop.actions("return int", ["quickfix"])]
        assert len(set(titles)) == len(titles)
        assert sum(title.startswith("Add this proof") for title in titles) == 2
        hover = await shop.hover("int(1.0)")
        assert ("It gives 2." in hover, "nothing has confirmed it" in hover) == (True, False)
