"""Neovim with the plugin."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.editors import scene
from tests.editors.scene import CART, REPOSITORY, REVISED_CART, documented, until, until_equal
from tests.support.model import error, revision
from tests.support.programs import require
from tests.support.projects import Folder

pytestmark = pytest.mark.real

INIT = documented("neovim.md", "vim.opt.runtimepath").replace("/path/to/clone", str(REPOSITORY))
MAY_RUN = 'vim.lsp.config("reflect", { settings = { reflect = { run = true, sandbox = false } } })'
ADDED = "+    for index in range(len(prices)):"
MISSING_RAISE = ("missing-raise", 'ValueError("negative")')


@pytest.fixture(autouse=True)
def _project(project):
    project.write("pyproject.toml", "")


@pytest.fixture
def cart(neovim, model):
    scene.script_cart(model)
    editor = neovim(INIT)
    editor.open("cart.py", CART)
    return editor


def status(editor):
    return editor.lua("return require('reflect').status()")


def health(editor):
    editor.api.command("checkhealth reflect")
    return until(lambda: "\n".join(editor.api.current.buffer[:]), lambda text: "Server" in text)


def test_vim_pack_installs_it_from_a_git_url_and_a_quick_fix_works(neovim, tmp_path):
    clone = Folder(tmp_path / "clone")
    for folder in ("plugin", "editors/nvim"):
        shutil.copytree(REPOSITORY / folder, clone.root / folder)
    clone.commit()
    # `vim.pack` asks before it installs.
    agree = "vim.fn.confirm = function() return 1 end\n"
    editor = neovim(agree + documented("neovim.md", "vim.pack").replace("/path/to/clone", str(clone.root)))
    editor.open("ages.py", scene.SOUND)
    until_equal(lambda: status(editor), "reflect: clean")
    editor.type("/raise<CR>dw:write<CR>")
    until_equal(lambda: (editor.shown, status(editor)), ([MISSING_RAISE], "reflect: 1 finding"))
    editor.act("Add `raise`")
    until_equal(lambda: (editor.text, editor.shown), (scene.SOUND, []))
    editor.api.command("help :Reflect-refine")
    assert ":Reflect-refine" in editor.api.current.line


def test_any_file_is_reviewed_on_save_fixed_and_refined_and_no_other_buffer_is_attached(
    neovim, model, project
):
    editor = neovim(INIT)
    for name in (".git/COMMIT_EDITMSG", ".netrc"):
        editor.api.command(f"edit {project.write(name, 'words')}")
    editor.api.command("edit fugitive:///repo//0/Basket.java | help")
    editor.api.command("close")
    for sample in (scene.JAVA, scene.TEMPLATE):
        scene.script_both_faults(model, sample)
        editor.open(sample.name, sample.text)
        editor.type(":write<CR>")
        until_equal(lambda: len(editor.shown), 2)
        editor.type("{}G{}|".format(*sample.place(sample.slip)))
        editor.act("Find a verified fix")
        editor.shows("passed")
        editor.type(":Reflect accept<CR>")
        until_equal(lambda: editor.text, sample.fixed)
        editor.type(f"{sample.place(sample.fault)[0]}G:Reflect refine<CR>")
        editor.shows("passed")
        editor.type(":Reflect accept<CR>")
        until_equal(lambda: editor.text, sample.refined)
        editor.type(":write<CR>")
        until(lambda: status(editor), lambda text: "clean" in text)
    attached = "return vim.tbl_map(vim.fn.bufname, vim.tbl_keys(vim.lsp.get_clients()[1].attached_buffers))"
    assert {Path(name).name for name in editor.lua(attached)} == {scene.JAVA.name, scene.TEMPLATE.name}


def test_a_revision_waits_as_a_diff_and_survives_typing_around_it(cart, model):
    gate = model.hold("revision")
    cart.type("4GV8G:Reflect refine<CR>")
    model.wait_for("revision")
    cart.shows("reflect: Refining")
    cart.type("GA0<Esc>ggo# still")
    gate.set()
    assert "passed scope, syntax, lint, types, resolved" in cart.shows(ADDED)
    cart.type(" typing<Esc>")
    typed = CART.replace('"""\n', '"""\n# still typing\n').replace("= 10", "= 100")
    assert cart.text == typed
    cart.type(":Reflect accept<CR>")
    until_equal(lambda: (cart.text, cart.others), (typed.replace(scene.FAULT, scene.MENDED), ""))
    cart.type("u")
    assert cart.text == typed


def test_typing_inside_the_selection_applies_nothing_and_the_log_keeps_the_diff(cart, model):
    gate = model.hold("revision")
    cart.type(":4,8Reflect refine<CR>")
    model.wait_for("revision")
    cart.type("5GA.0<Esc>")
    cart.sync()
    gate.set()
    cart.says("nothing was applied")
    assert cart.text == CART.replace("= 0", "= 0.0")
    cart.type(":Reflect log<CR>")
    log = cart.shows(ADDED)
    assert (log.count(ADDED), log.count("nothing was applied")) == (1, 1)


def test_accepting_after_typing_inside_applies_nothing(cart):
    cart.type(":4,8Reflect refine<CR>")
    cart.shows(ADDED)
    cart.type("5GA.0<Esc>:Reflect accept<CR>")
    cart.says("nothing was applied")
    assert cart.text == CART.replace("= 0", "= 0.0")


def test_a_revision_outlasts_half_typed_lines_and_closes_when_its_own_are_edited(cart, model):
    gate = model.hold("revision")
    cart.type("6G:Reflect refine<CR>")
    model.wait_for("revision")
    cart.type("Godef limit():<CR>if <Esc>")
    cart.sync()
    gate.set()
    cart.shows(ADDED)
    cart.type("A(LIMIT ><Esc>")
    typed = cart.text
    cart.type(":Reflect accept<CR>")
    until_equal(lambda: cart.text, typed.replace(scene.FAULT, scene.MENDED))

    cart.type(":edit!<CR>")
    until(lambda: status(cart))
    cart.type("6G:Reflect refine<CR>")
    cart.shows(ADDED)
    cart.type("5GA.0<Esc>")
    cart.says("was edited while it was being revised, so nothing was applied")
    until_equal(lambda: cart.others, "")


def test_with_running_allowed_a_revision_lands_amid_typing_and_a_proof_outlasts_a_comment(neovim, project):
    scene.write_stock(project)
    editor = neovim(INIT + MAY_RUN)
    editor.open("test_stock.py", scene.STOCK_TEST)
    editor.open("stock.py", scene.STOCK)
    editor.type("/ - <CR>lr+:write<CR>")
    until(lambda: status(editor), lambda text: text.startswith("reflect: 1 finding"))
    shown = editor.shown
    editor.type(":buffer test_stock.py<CR>ggO# A comment.<Esc>:write<CR>")
    until(lambda: status(editor), lambda text: "in other files" in text)
    editor.type(":buffer #<CR>")
    until(lambda: status(editor), lambda text: text.startswith("reflect: 1 finding"))
    assert editor.shown == shown

    editor.type("2G:Reflect refine<CR>")
    editor.shows("+    return held - sold")
    editor.type(":Reflect accept<CR>Go#")
    keys = scene.type_until(editor.type, lambda: "held - sold" in editor.text)
    assert editor.text == f"{scene.STOCK}#{keys}\n"


def test_a_dismissal_is_restored_and_the_changes_fill_the_quickfix_list(neovim, project):
    project.commit()
    editor = neovim(INIT)
    editor.open("ages.py", scene.FORGOTTEN_RAISE)
    until_equal(lambda: editor.shown, [MISSING_RAISE])
    editor.act("Not a problem", keys="3Ggra")
    editor.says(":Reflect restore brings it back")
    assert editor.shown == []
    editor.act("missing-raise in ages.py", keys=":Reflect restore<CR>")
    until_equal(lambda: editor.shown, [MISSING_RAISE])
    project.write("other.py", "print(nope)\n")
    editor.type(":Reflect changes<CR>")
    editor.says("2 findings in your changes since main")

    def listed():
        """Without the last line, which is for the file of dismissals."""
        return [item["lnum"] or item["text"] for item in editor.api.funcs.getqflist()][:-1]

    files = ["other.py: reviewed, by ruff, ty", "ages.py: reviewed, by ruff, ty"]
    until_equal(listed, [1, 3, *files])
    editor.type(":cfirst<CR>cc1<Esc>:write | bdelete<CR>")
    until_equal(listed, [3, *reversed(files)])
    editor.type(":Reflect done<CR>")
    until_equal(listed, [])


def review_changes(editor, findings):
    """Returns the quickfix list's texts once the review is over."""
    editor.type(":Reflect changes<CR>")
    editor.says(f"{findings} in your changes since main")
    until_equal(lambda: editor.api.funcs.getqflist({"title": 0})["title"], "reflect: changes since main")
    return [item["text"] for item in editor.api.funcs.getqflist()]


def test_proof_shows_the_test_that_a_model_wrote_for_the_chosen_finding(neovim, project, model):
    scene.write_branch(project, model)
    editor = neovim(INIT + MAY_RUN)
    editor.open("shipping.py", scene.SHIPPING)
    texts = review_changes(editor, "4 findings")
    assert texts[:2] == [scene.SUMMARY, "An order of exactly 50.00 pays for shipping (reproduced)"]

    editor.type(":Reflect proof<CR>")
    assert editor.api.current.buffer[:] == scene.FREE_TEST.splitlines()
    assert editor.api.eval("[&filetype, &modifiable]") == ["python", 0]
    assert "test_free.py" in editor.api.eval("&winbar")
    editor.type("q")
    assert editor.others == ""

    editor.type(":copen<CR>3G:Reflect proof<CR>")
    editor.says("has no test")
    editor.type("2G:Reflect proof<CR>")
    assert editor.api.current.buffer[:] == scene.FREE_TEST.splitlines()


def test_proof_opens_the_project_s_own_test_outside_the_quickfix_window(neovim, project):
    scene.write_stock(project)
    editor = neovim(INIT + MAY_RUN)
    editor.type(":Reflect proof<CR>")
    editor.says("has no test")
    editor.open("stock.py", scene.BROKEN_STOCK)
    review_changes(editor, "1 finding")
    editor.type(":copen<CR>:Reflect proof<CR>")
    assert Path(editor.api.current.buffer.name) == project.root / "test_stock.py"
    assert editor.api.funcs.getwininfo(editor.api.windows[-1].handle)[0]["height"] == 10
    assert editor.api.windows[-1].buffer.options["buftype"] == "quickfix"


@pytest.mark.parametrize("is_open", [False, True])
def test_a_fix_of_two_files_is_shown_applied_and_undone_as_one(neovim, project, model, is_open):
    scene.script_order(project, model)
    editor, typed = neovim(INIT), "# Typed.\n" if is_open else ""
    if is_open:
        editor.open("tax.py", scene.TAX)
        editor.type("ggO# Typed.<Esc>")
        editor.sync()
    editor.open("order.py", scene.ORDER)

    def texts():
        return editor.text, "\n".join(editor.api.funcs.getbufline("tax.py", 1, "$")) + "\n"

    editor.type("5G:Reflect refine<CR>")
    assert "+    return taxed(net, country)" in editor.shows('+def taxed(net, country="uk"):')
    editor.type(":Reflect accept<CR>")
    until_equal(texts, (scene.NEW_ORDER, typed + scene.NEW_TAX))
    editor.type("u")
    until_equal(texts, (scene.ORDER, typed + scene.TAX))
    editor.type("<C-R>")
    until_equal(texts, (scene.NEW_ORDER, typed + scene.NEW_TAX))


def test_every_way_of_leaving_the_diff_but_accepting_keeps_the_text(cart):
    for keys in (":Reflect discard<CR>", "<C-W>jq", ":only<CR>", ":Reflect cancel<CR>"):
        cart.type("6G:Reflect refine<CR>")
        cart.shows(ADDED)
        cart.type(keys)
        until_equal(lambda: cart.others, "")
        until_equal(lambda: cart.lua("return next(vim.lsp.get_clients()[1].requests)"), None)
        assert cart.text == CART
    cart.type(":Reflect accept<CR>")
    cart.says("no revision is waiting")
    cart.type(":Reflect refine<CR>")
    cart.shows(ADDED)
    cart.type("<C-W>j<CR>")
    until_equal(lambda: cart.text, REVISED_CART)


def test_a_server_that_dies_leaves_no_diff_and_no_status(cart):
    cart.type("6G:Reflect refine<CR>")
    cart.shows(ADDED)
    cart.lua("vim.lsp.get_clients()[1]:stop(true)")
    until_equal(lambda: (cart.others, status(cart), cart.text), ("", "", CART))


def test_a_goal_reaches_the_model_and_cancel_stops_the_work(cart, model):
    model.hold("critique")
    cart.type('6G:Reflect refine accept  "any" iterable | 100%<CR>')
    model.wait_for("critique")
    assert "iterable | 100%" in model.requests[0].user
    cart.shows("Refining")
    cart.type(":Reflect cancel<CR>")
    cart.says("reflect: cancelled")
    until_equal(lambda: cart.others, "")


def test_review_takes_a_range_and_the_status_shows_the_spend(cart, model):
    cart.type(":11Reflect review<CR>")
    cart.says("no findings in the selection")
    assert not any("total" in request.symbols for request in model.requests)
    cart.type(":Reflect review<CR>")
    cart.says("1 finding in this file")
    assert cart.shown == [("logic", scene.FAULT)]
    until(lambda: status(cart), lambda text: text.startswith("reflect: 1 finding · scripted · "))
    assert " 0 tokens" not in status(cart)


def test_a_failing_endpoint_shows_in_the_status_and_in_checkhealth(cart, model):
    model.on("critique", error(401, "Incorrect API key"))
    cart.type(":write<CR>")
    until(lambda: status(cart), lambda text: text.startswith("reflect: failed"))
    report = health(cart)
    assert "ERROR cart.py: failed" in report
    assert "OK reflect-lsp" in report


def test_settings_reach_the_server(neovim, model, monkeypatch):
    monkeypatch.delenv("REFLECT_MODEL")
    monkeypatch.delenv("REFLECT_BASE_URL")
    settings = documented("neovim.md", 'vim.lsp.config("reflect", {\n  settings')
    editor = neovim(INIT + settings.replace("http://localhost:11434/v1", model.url))
    editor.open("cart.py", CART)
    editor.type(":write<CR>")
    model.wait_for("critique")
    assert model.requests[0].body["model"] == "qwen2.5-coder:14b"


def test_typescript_and_go_are_reviewed_fixed_and_refined_until_switched_off(neovim, project, model):
    scene.write_samples(project)
    editor = neovim(INIT)
    for sample in (scene.TYPESCRIPT, scene.GO):
        sample.script(model)
        editor.open(sample.name, sample.text)
        editor.type(":write<CR>")
        until_equal(lambda: sorted(text for _, text in editor.shown), sorted([sample.slip, sample.fault]))
        editor.type(f"/{sample.slip}<CR>")
        editor.act("Find a verified fix")
        editor.shows("passed scope, syntax, lint, types, resolved")
        editor.type(":Reflect accept<CR>")
        until_equal(lambda: (editor.text, editor.others), (sample.fixed, ""))
        editor.type("/result +=<CR>:Reflect refine<CR>")
        editor.shows("passed scope")
        editor.type(":Reflect accept<CR>")
        until_equal(lambda: (editor.text, editor.others), (sample.refined, ""))
        editor.type(":write<CR>")
        until(lambda: status(editor), lambda text: "clean" in text)

    project.write("pyproject.toml", '[tool.reflect]\nlanguages = ["python", "typescript"]\n')
    until(lambda: status(editor), lambda text: "skipped" in text)
    editor.open("view.tsx", "export const view = <b>{missing}</b>;\n")
    until(lambda: editor.shown, lambda shown: ("ts-undefined-name", "missing") in shown)


def test_a_real_ruff_server_takes_over_its_findings_while_it_runs(neovim):
    editor = neovim(INIT)
    editor.open("ages.py", "def wait():\n    return nope\n\n\nlen(1, 2)\n")
    both = until(lambda: editor.shown, lambda shown: ("undefined-name", "nope") in shown)
    ruff = str(Path(sys.executable).with_name("ruff"))
    client = editor.lua("return vim.lsp.start({ name = 'ruff', cmd = { ..., 'server' } })", ruff)
    until_equal(lambda: editor.shown, both[1:])
    assert both[1:]
    editor.lua("vim.lsp.get_client_by_id(...):stop()", client)
    until_equal(lambda: editor.shown, both)


def test_completion_and_wrong_usage(neovim):
    editor = neovim(INIT)
    complete = editor.api.funcs.getcompletion
    assert (
        complete("Reflect re", "cmdline")
        == complete("1,2Reflect re", "cmdline")
        == ["refine", "restore", "review"]
    )
    assert complete("Reflect refine re", "cmdline") == []
    editor.type(":Reflect<CR>:Reflect review everything<CR>:Reflect review<CR>")
    for words in ("use :Reflect accept|", "review takes no argument", "no server is attached"):
        editor.says(words)


def test_a_missing_server_is_said_and_installed(neovim, project, tmp_path, uninstalled):
    asked = scene.python_without_network(tmp_path / "home" / "programs" / "python3")
    editor = neovim(INIT)
    editor.api.command(f"edit {project.write('cart.py', CART)}")
    editor.says("the server is not installed")
    assert f"pipx install '{REPOSITORY}'" in health(editor)
    editor.type(":quit<CR>:Reflect install<CR>")
    editor.says("the server is installed")
    until(lambda: status(editor), lambda text: text == "reflect: clean")
    assert asked.read_text() == f"{REPOSITORY}\n"


def test_in_a_terminal_progress_shows_and_no_message_stops_the_typing(project, model, tmp_path, cleanup):
    from tests.editors.terminal import Terminal

    scene.script_cart(model)
    model.on("revision", revision(declined="It needs the caller's intent, " * 6))
    gate = model.hold("revision")
    project.write("cart.py", CART)
    (tmp_path / "init.lua").write_text(INIT + documented("neovim.md", "vim.o.statusline"))
    command = [require("nvim"), "-n", "-u", tmp_path / "init.lua", "cart.py"]
    terminal = cleanup.enter_context(Terminal(command, project.root, columns=80))
    terminal.shows("scripted · 0 tokens today")
    terminal.send(":4,8Reflect refine\r")
    terminal.shows("reflect: Refining")
    gate.set()
    assert "Press ENTER" not in terminal.shows("(:Reflect log)")
    terminal.hides("reflect: Refining")


def test_the_help_tags_are_current(neovim, tmp_path):
    committed = REPOSITORY / "editors" / "nvim" / "doc"
    copy = shutil.copytree(committed, tmp_path / "doc")
    neovim("").api.command(f"helptags {copy}")
    assert (copy / "tags").read_text() == (committed / "tags").read_text()
