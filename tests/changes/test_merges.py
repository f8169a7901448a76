"""While a merge is under way, only what no side had is new."""

import subprocess

import pytest

from tests.changes.samples import CART, DIFF, HALF, MUTABLE, RUN, STAGED, TEST_HALF, found, write
from tests.support.model import claim
from tests.support.projects import Folder

UNDEFINED = "print(missing)\n"
PRICES = "def price(item):\n    return len(item)\n"


@pytest.fixture
def diverged(branch):
    """Commits the files of each side, and leaves the project on its branch."""

    def start(*, base=None, ours, theirs):
        project = branch(base or {})
        for name, files in (("main", theirs), ("work", ours)):
            project.git("switch", "--quiet", name)
            write(project, files)
            project.commit()
        return project

    return start


def merge(project, *names):
    project.git("merge", "--no-commit", "--no-ff", *names)


@pytest.mark.parametrize("mode", [STAGED, DIFF, (*STAGED, *DIFF)], ids=["staged", "diff", "both"])
def test_a_fault_that_main_already_had(diverged, mode):
    project = diverged(ours={"prices.py": PRICES}, theirs={"bad.py": UNDEFINED})
    merge(project, "main")
    run = project.review(*mode)
    assert (run.code, found(run)) == (0, [])


def test_each_side_had_a_fault_in_the_same_file(diverged):
    project = diverged(
        base={"shop.py": PRICES},
        ours={"shop.py": f"{CART}\n\n{PRICES}"},
        theirs={"shop.py": f"{PRICES}\n\n{UNDEFINED}"},
    )
    merge(project, "main")
    assert found(project.review(*STAGED)) == []


def test_a_merge_of_several_branches(diverged):
    project = diverged(ours={"prices.py": PRICES}, theirs={"bad.py": UNDEFINED})
    project.git("switch", "--quiet", "--create", "third", "main~")
    project.write("cart.py", CART)
    project.commit()
    project.git("switch", "--quiet", "work")
    merge(project, "main", "third")
    assert found(project.review(*STAGED)) == []


def test_a_merge_in_a_linked_work_tree(diverged, tmp_path, monkeypatch):
    project = diverged(ours={"prices.py": PRICES}, theirs={"bad.py": UNDEFINED})
    project.git("worktree", "add", "--quiet", "--detach", str(tmp_path / "linked"))
    linked = Folder(tmp_path / "linked")
    monkeypatch.chdir(linked.root)
    merge(linked, "main")
    assert found(linked.review(*STAGED)) == []


def test_a_test_that_already_failed_on_main(diverged):
    project = diverged(
        base={"half.py": HALF, "test_half.py": TEST_HALF},
        ours={"prices.py": PRICES},
        theirs={"half.py": HALF.replace("//", "*")},
    )
    merge(project, "main")
    run = project.review(*STAGED, *RUN)
    assert (run.code, found(run)) == (0, [])


def test_the_model_has_no_say_on_code_that_main_already_had(diverged, model):
    project = diverged(ours={"half.py": HALF}, theirs={"prices.py": PRICES})
    merge(project, "main")
    model.flags(claim("price", "len(item)"))
    assert found(project.review(*STAGED)) == []


def test_two_sides_that_are_each_fine_and_break_together(diverged):
    project = diverged(
        base={"prices.py": PRICES},
        ours={"total.py": 'from prices import price\n\nprint(price("a"))\n'},
        theirs={"prices.py": "def price(item, tax):\n    return len(item) * tax\n"},
    )
    merge(project, "main")
    run = project.review(*STAGED)
    assert (run.code, found(run)) == (1, [("total.py", "wrong-arguments")])


def test_a_test_that_passes_on_each_side_and_fails_in_the_merge(diverged):
    project = diverged(
        base={
            "net.py": "def net():\n    return 5\n",
            "fee.py": "def fee():\n    return 1\n",
            "test_sum.py": "import fee, net\n\n\ndef test_it():\n    assert net.net() + fee.fee() < 10\n",
        },
        ours={"net.py": "def net():\n    return 8\n"},
        theirs={"fee.py": "def fee():\n    return 4\n"},
    )
    merge(project, "main")
    run = project.review(*STAGED, *RUN)
    assert (run.code, [rule for _, rule in found(run)]) == (1, ["failing-test"])


def test_only_the_fault_made_while_resolving_a_conflict_is_new(diverged):
    project = diverged(ours={"cart.py": PRICES}, theirs={"cart.py": HALF, "bad.py": UNDEFINED})
    with pytest.raises(subprocess.CalledProcessError):
        merge(project, "main")
    project.write("cart.py", CART)
    project.git("add", "cart.py")
    run = project.review(*STAGED)
    assert (run.code, found(run)) == (1, [("cart.py", MUTABLE)])


def test_the_branchs_own_fault_is_still_new_against_main(diverged):
    project = diverged(ours={"cart.py": CART}, theirs={"prices.py": PRICES})
    merge(project, "main")
    assert found(project.review(*DIFF)) == [("cart.py", MUTABLE)]
