"""The stop hook."""

import json

import pytest

from tests.agents.shop import NOISY, STRICT
from tests.support.model import claim, error
from tests.support.projects import Folder

BUG = "print(missing)\n"


def stop(project, *flags, is_again=False):
    return project.cli(
        "hook", *flags, stdin=json.dumps({"hook_event_name": "Stop", "stop_hook_active": is_again})
    )


def is_silent(run):
    return (run.code, run.out, run.err) == (0, "", "")


def test_the_agent_is_sent_back_once_for_each_new_bug(shop):
    assert is_silent(stop(shop))
    shop.write("new.py", BUG)
    first = stop(shop)
    assert first.code == 2 and "new.py:1" in first.err
    assert is_silent(stop(shop, is_again=True)) and is_silent(stop(shop))

    shop.write("other.py", "print(1)\n")
    left = stop(shop)
    assert left.code == 0 and "1 new finding" in left.json["systemMessage"]
    shop.write("other.py", "print(absent)\n")
    second = stop(shop)
    assert second.code == 2 and "other.py:1" in second.err and "new.py" not in second.err


def test_what_the_agent_does_when_sent_back_is_reviewed_for_the_user(shop):
    shop.write("new.py", BUG)
    run = stop(shop, is_again=True)
    assert run.code == 0 and "1 new finding" in run.json["systemMessage"]
    assert is_silent(stop(shop))


def test_a_fresh_critic_is_asked_once_and_its_failure_is_no_pass(shop, model):
    shop.write("cart.py", STRICT)
    model.on("critique", error(401, "No"), {"findings": [claim("discount", "amount > 100")]})
    failed = stop(shop, "--model", "scripted")
    assert failed.code == 2 and "Incomplete review" in failed.err
    shop.write("cart.py", STRICT + "\n")
    assert "Unverified: It is wrong" in stop(shop, "--model", "scripted").err
    asked = len(model.requests)
    assert is_silent(stop(shop, "--model", "scripted")) and len(model.requests) == asked


def test_each_edit_in_a_submodule_is_reviewed(shop, tmp_path):
    library = Folder(tmp_path / "library")
    library.write("rates.py", "def rate(): ...\n")
    library.commit()
    shop.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library.root), "library")
    shop.write("tax.py", "from library.rates import rate\n\nrate()\n")
    shop.commit()
    shop.write("library/rates.py", "def rate(year=0): ...\n")
    assert is_silent(stop(shop))
    shop.write("library/rates.py", "def rate(year): ...\n")
    assert "tax.py:3" in stop(shop).err


def test_the_output_is_capped_with_the_worst_first(shop):
    shop.write("noisy.py", NOISY[-900:].partition("\n\n\n")[2])
    run = stop(shop)
    assert run.err.endswith("And 6 more.\n")
    assert len(run.err) <= 8000 and "the_worst" in run.err[:500]


@pytest.mark.parametrize(
    ("flags", "event", "words"),
    [(["--nope"], "{}", "--nope"), ([], "[", "not a hook's event"), (["--diff", "absent"], "{}", "absent")],
)
def test_a_wrong_set_up_tells_the_user_and_makes_no_loop(shop, flags, event, words):
    run = shop.cli("hook", *flags, stdin=event)
    assert run.code == 1 and words in run.err


def test_the_agent_may_have_deleted_the_folder_that_it_stands_in(shop, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(shop.root))
    shop.write("new.py", BUG)
    (folder := shop.root / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert "new.py:1" in stop(shop).err


def test_from_a_subfolder_the_whole_change_is_reviewed(shop, monkeypatch):
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    shop.write("new.py", BUG)
    monkeypatch.chdir(shop.write("sub/a.py", "").parent)
    assert "new.py:1" in stop(shop).err
