"""VS Code with the built .vsix. A start takes some seconds, so each test is a whole sitting."""

import json
import os
import shlex
import signal
import venv

import pytest

from tests.editors import scene
from tests.editors.scene import CART, REVISED_CART, SERVER, SQUIGGLES, until, until_equal
from tests.notebooks.samples import CHECK, MENDED_CHECK, PROSE, TOTAL, notebook
from tests.support.model import claim, error, revision
from tests.support.projects import user_settings

pytestmark = pytest.mark.real

KEY = "sk-test-0123456789abcdef"
LANGUAGE_MODEL = """
const vscode = require("vscode");
const [mood, fault, replies] = [%s, %s, %s];
const model = { id: "scripted", name: "Scripted", family: "scripted", version: "1", capabilities: {} };
exports.activate = () => vscode.lm.registerLanguageModelChatProvider("tests", {
  provideLanguageModelChatInformation: () => [{ ...model, maxInputTokens: 100000, maxOutputTokens: 4000 }],
  provideTokenCount: async () => 100,
  async provideLanguageModelChatResponse(_, messages, options, progress) {
    const refusal = require("fs").readFileSync(mood, "utf8");
    if (refusal) throw vscode.LanguageModelError[refusal](refusal == "Blocked" ? "The quota is spent" : "Denied");
    const prompt = messages[0].content[0].value;
    const isFaulty = prompt.split("\\n").some((line) => line.includes(fault) && !line.startsWith("-"));
    const reply = prompt.includes('"findings"') ? (isFaulty ? replies.critique : { findings: [] })
      : prompt.includes('"edits"') ? replies.revision : { upheld: true, reason: "it stands" };
    progress.report(new vscode.LanguageModelTextPart(JSON.stringify(reply)));
  },
});
"""


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def spy(path, trace):
    """A server that leaves a trace of having been started."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\ntouch {shlex.quote(str(trace))}\nexec {shlex.quote(str(SERVER))} "$@"\n')
    path.chmod(0o755)


def start_slow_refine(vscode, model):
    gate, asked = model.hold("revision"), len(model.asked("revision"))
    vscode.command("Reflect: Refine Selection")
    model.wait_for("revision", asked + 1)
    expect(vscode.page.locator(".statusbar-item", has_text="Refining")).to_be_visible()
    return gate


def test_a_sitting_with_the_tools_alone(vscode, project, tmp_path, uninstalled):
    a_missing_server_is_installed_and_reviews_the_changes(vscode, project, tmp_path)
    a_save_shows_a_squiggle_and_its_quick_fix_clears_it(vscode)
    with_running_allowed_a_proof_outlasts_a_comment_and_a_revision_lands_amid_typing(vscode, project)


def test_a_sitting_with_a_model(vscode, project, model):
    scene.script_cart(model)
    project.write("cart.py", CART)
    vscode.start("cart.py")
    a_selection_is_refined_through_the_diff_while_the_user_types(vscode, model)
    a_diff_that_is_discarded_closed_or_cancelled_changes_nothing(vscode, project, model)
    a_fix_of_two_files_is_shown_applied_and_undone_as_one(vscode, project, model)


@pytest.mark.slow
def test_a_sitting_in_the_other_languages(vscode, project, model):
    scene.write_samples(project)
    project.write("ages.ipynb", notebook([CHECK, PROSE, TOTAL, "import math"]))
    # A notebook that is open from the start comes up as JSON.
    vscode.start(scene.TYPESCRIPT.name, size=(1280, 1100))
    for sample in (scene.TYPESCRIPT, scene.GO):
        a_file_is_reviewed_fixed_and_refined(vscode, model, sample)
    for sample in (scene.JAVA, scene.TEMPLATE):
        a_file_with_no_tool_is_reviewed_on_save_fixed_and_refined(vscode, project, model, sample)
    project.write("secrets.yaml", "password: made-up\n")
    vscode.switch_to("secrets.yaml")
    expect(vscode.status).to_contain_text("skipped")
    vscode.configure({"reflect.languages": ["notebook"]})
    project.write("other.js", "missing();\n")
    vscode.switch_to("other.js")
    expect(vscode.status).to_contain_text("skipped")
    a_notebook_is_reviewed_fixed_and_refined_in_its_cells(vscode, project, model)


def a_missing_server_is_installed_and_reviews_the_changes(vscode, project, tmp_path):
    asked = scene.python_without_network(tmp_path / "home" / "programs" / "python3")
    project.write("ages.py", scene.SOUND)
    project.commit()
    project.write("other.py", "print(nope)\n")
    vscode.start("ages.py")
    vscode.notification("is not installed").get_by_role("button", name="Install").click()
    expect(vscode.status).to_contain_text("clean")
    assert asked.read_text().endswith(".whl\n")
    vscode.command("Reflect: Review My Changes")
    expect(vscode.review).to_contain_text("Undefined name `nope`")
    (project.root / "other.py").unlink()
    expect(vscode.review).to_contain_text("No findings")
    vscode.command("Reflect: End the Review")


def a_save_shows_a_squiggle_and_its_quick_fix_clears_it(vscode):
    vscode.switch_to("ages.py")
    expect(vscode.status).to_contain_text("clean · tools only")
    vscode.go_to(3)
    vscode.press("End", *["ArrowLeft"] * len('ValueError("negative")'), *["Backspace"] * len("raise "))
    until_equal(lambda: vscode.text, scene.FORGOTTEN_RAISE)
    expect(vscode.squiggles).to_have_count(0)
    vscode.press("Control+s")
    expect(vscode.squiggles).to_have_count(1)
    expect(vscode.status).to_contain_text("1 finding")

    vscode.command("Show or Focus Hover")
    hover = vscode.page.locator(".monaco-hover", has_text="How we know")
    expect(hover).to_contain_text("reflect(missing-raise)")
    assert hover.inner_text().count("PLW0133") == 1
    vscode.press("Escape")

    vscode.quick_fix("Not a problem")
    expect(vscode.squiggles).to_have_count(0)
    vscode.notification("is dismissed").get_by_role("button", name="Undo").click()
    expect(vscode.squiggles).to_have_count(1)
    vscode.go_to(3, 25)
    vscode.quick_fix("Not a problem")
    expect(vscode.squiggles).to_have_count(0)
    vscode.command("Reflect: Restore a Dismissed Finding")
    vscode.answer("Restore a dismissed finding", "missing-raise")
    expect(vscode.squiggles).to_have_count(1)

    vscode.go_to(3, 25)
    vscode.quick_fix("Add `raise`")
    until_equal(lambda: vscode.text, scene.SOUND)
    expect(vscode.squiggles).to_have_count(0)
    expect(vscode.status).to_contain_text("edited")

    vscode.status.click()
    vscode.picker.get_by_text("Review File").click()
    expect(vscode.notification("no findings in this file")).to_be_visible()
    expect(vscode.status).to_contain_text("clean")


def with_running_allowed_a_proof_outlasts_a_comment_and_a_revision_lands_amid_typing(vscode, project):
    scene.write_stock(project)
    user_settings("sandbox = false")
    vscode.configure({"reflect.runFolders": [str(project.root)]})
    vscode.switch_to("stock.py")
    expect(vscode.status).to_contain_text("partial")
    vscode.go_to(2, len("    return held -") + 1)
    vscode.press("Backspace", "+", "Control+s")
    expect(vscode.status).to_contain_text("Reflect: 1 finding")
    vscode.open("test_stock.py")
    vscode.go_to(1)
    vscode.type("# A comment.\n")
    vscode.press("Control+s")
    expect(vscode.status).to_contain_text("1 in other files")
    vscode.open("stock.py")
    expect(vscode.status).to_contain_text("Reflect: 1 finding")
    expect(vscode.squiggles).to_have_count(1)

    vscode.go_to(2)
    vscode.command("Reflect: Refine Selection")
    expect(vscode.checks).to_be_visible()
    vscode.go_to(3)
    vscode.type("#")
    vscode.command("Reflect: Accept Revision")
    keys = scene.type_until(vscode.type, lambda: "held - sold" in vscode.text)
    until_equal(lambda: vscode.text, f"{scene.STOCK}#{keys}")


def a_selection_is_refined_through_the_diff_while_the_user_types(vscode, model):
    expect(vscode.status).to_contain_text("partial · scripted · 0 tokens today")
    vscode.select_lines(*scene.TOTAL_LINES)
    gate = start_slow_refine(vscode, model)
    vscode.go_to(11)
    vscode.press("End", "0", "Enter")
    vscode.type("if")
    vscode.press("Control+Home", "End", "Enter")
    vscode.type("# still")
    gate.set()
    expect(vscode.checks).to_contain_text("passed scope, syntax, lint, types, resolved")
    expect(vscode.diff).to_contain_text("range(len(prices)):")
    vscode.type(" typing")
    typed = CART.replace('"""\n', '"""\n# still typing\n').replace("= 10", "= 100\nif")
    until_equal(lambda: vscode.text, typed)
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, typed.replace(scene.FAULT, scene.MENDED))
    expect(vscode.diff).to_have_count(0)
    vscode.go_to(1)
    vscode.press("Control+z")
    until_equal(lambda: vscode.text, typed)
    vscode.go_to(13)
    vscode.press("End", *["Backspace"] * len("\nif"))
    typed = typed.replace("\nif", "")

    vscode.select_lines(5, 9)
    vscode.command("Reflect: Refine Selection")
    expect(vscode.checks).to_be_visible()
    vscode.go_to(6)
    vscode.press("End", ".", "0")
    expect(vscode.notification("nothing was applied")).to_be_visible()
    expect(vscode.diff).to_have_count(0)
    typed = typed.replace("= 0", "= 0.0")
    assert vscode.text == typed

    vscode.go_to(7)
    gate = start_slow_refine(vscode, model)
    vscode.go_to(6)
    vscode.press("End", "0")
    # A review is answered only after the server has seen what was typed.
    vscode.command("Notifications: Clear All Notifications")
    vscode.command("Reflect: Review File")
    expect(vscode.notification("in this file")).to_be_visible()
    gate.set()
    expect(vscode.notification("nothing was applied")).to_be_visible()
    assert vscode.text == typed.replace("= 0.0", "= 0.00")
    vscode.command("Reflect: Show the Last Run")
    expect(vscode.page.locator('.monaco-editor[data-uri^="reflect-run"]')).to_contain_text(
        "range(len(prices)):"
    )


def a_diff_that_is_discarded_closed_or_cancelled_changes_nothing(vscode, project, model):
    project.write("trolley.py", CART)
    vscode.switch_to("trolley.py")
    tab = vscode.page.locator(".tab", has_text="(revision)")
    for leave in (
        lambda: vscode.checks.get_by_role("link", name="Discard").click(),
        lambda: tab.click(button="middle"),
        lambda: vscode.command("Reflect: Cancel"),
        lambda: vscode.command("Reflect: Restart the Server"),
    ):
        vscode.go_to(6)
        vscode.command("Reflect: Refine Selection")
        expect(vscode.checks).to_be_visible()
        leave()
        expect(tab).to_have_count(0)
        assert vscode.text == CART
    expect(vscode.status).to_contain_text("1 finding")

    vscode.editor.get_by_text("index", exact=True).first.click(button="right")
    vscode.page.get_by_role("menuitem", name="Reflect").hover()
    vscode.page.get_by_role("menuitem", name="Refine with a Goal").hover()
    vscode.press("Enter")
    vscode.answer("What should the code do", "Add every price")
    tab.click()
    assert "Add every price" in model.asked("critique")[-1].user
    vscode.page.get_by_role("button", name="Accept Revision").click()
    until_equal(lambda: vscode.text, REVISED_CART)


def a_fix_of_two_files_is_shown_applied_and_undone_as_one(vscode, project, model):
    scene.script_order(project, model)
    vscode.switch_to("order.py")

    def accept_and_undo(tax):
        vscode.go_to(5)
        vscode.command("Reflect: Refine Selection")
        expect(vscode.page.locator(".tab", has_text="(revision)")).to_have_count(2)
        expect(vscode.checks).to_contain_text('+def taxed(net, country="uk"):')
        vscode.command("Reflect: Accept Revision")
        until_equal(lambda: vscode.text, scene.NEW_ORDER)
        vscode.open("tax.py")
        until_equal(lambda: vscode.text, tax.replace(scene.TAX, scene.NEW_TAX))
        vscode.go_to(1)
        vscode.press("Control+z")
        until_equal(lambda: vscode.text, tax)
        vscode.open("order.py")
        until_equal(lambda: vscode.text, scene.ORDER)

    accept_and_undo(scene.TAX)
    vscode.open("tax.py")
    vscode.go_to(1)
    vscode.type("# Typed.\n")
    vscode.open("order.py")
    accept_and_undo(f"# Typed.\n{scene.TAX}")


def a_notebook_is_reviewed_fixed_and_refined_in_its_cells(vscode, project, model):
    def squiggles_in(words):
        return vscode.cell(words).locator(SQUIGGLES)

    scene.script_cart(model)
    vscode.switch_to("ages.ipynb")
    expect(squiggles_in("ValueError")).to_have_count(2)
    vscode.command("Reflect: Review File")
    expect(vscode.status).to_contain_text("3 findings")
    expect(squiggles_in("def total")).to_have_count(1)

    vscode.cell("import math").click()
    for place in (3, 2, 1):
        vscode.command("Notebook: Move Cell Up")
        expect(vscode.page.locator(".statusbar")).to_contain_text(f"Cell {place} of 4")
    expect(squiggles_in("ValueError")).to_have_count(1)
    expect(squiggles_in("def total")).to_have_count(1)

    vscode.command("Notifications: Clear All Notifications")
    vscode.cell("ValueError").get_by_text("ValueError").click()
    vscode.command("Show or Focus Hover")
    expect(vscode.page.locator(".monaco-hover", has_text="How we know")).to_contain_text("PLW0133")
    vscode.press("Escape")
    # That left the cell too.
    vscode.cell("ValueError").get_by_text("ValueError").click()
    vscode.quick_fix("Add `raise`")
    expect(squiggles_in("raise ValueError")).to_have_count(0)

    vscode.cell("def total").get_by_text("return").click()
    vscode.command("Reflect: Refine Selection")
    expect(vscode.checks).to_contain_text("passed scope, syntax, lint, types, resolved")
    vscode.checks.get_by_role("link", name="Accept").click()
    expect(vscode.cell("def total")).to_contain_text("range(len(prices)):")
    vscode.command("File: Save All")
    expect(vscode.status).to_contain_text("clean")
    saved = ["".join(cell["source"]) for cell in json.loads(project.read("ages.ipynb"))["cells"]]
    assert saved == ["import math", MENDED_CHECK, PROSE, TOTAL.replace(scene.FAULT, scene.MENDED)]

    vscode.cell("import math").click()
    vscode.command("Notebook: Delete Cell")
    expect(squiggles_in("ValueError")).to_have_count(1)


def a_file_is_reviewed_fixed_and_refined(vscode, model, sample):
    sample.script(model)
    vscode.switch_to(sample.name)
    expect(vscode.squiggles).to_have_count(1)
    vscode.command("Reflect: Review File")
    expect(vscode.status).to_contain_text("2 findings")
    # The step to the next problem puts the cursor at its start.
    vscode.go_to(sample.place(sample.fault)[0])
    vscode.command("Go to Next Problem (Error")
    expect(vscode.page.locator(".marker-widget")).to_contain_text("The last price is never added")
    line, column = sample.place(sample.fault)
    expect(vscode.page.locator(".statusbar")).to_contain_text(f"Ln {line}, Col {column}")
    vscode.press("Escape")

    vscode.go_to(*sample.place(sample.slip))
    vscode.quick_fix("Find a verified fix")
    expect(vscode.checks).to_contain_text("passed scope, syntax, lint, types, resolved")
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, sample.fixed)

    vscode.editor.get_by_text("index").first.click(button="right")
    vscode.page.get_by_role("menuitem", name="Reflect").hover()
    vscode.page.get_by_role("menuitem", name="Refine Selection").hover()
    vscode.press("Enter")
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, sample.refined)


def a_file_with_no_tool_is_reviewed_on_save_fixed_and_refined(vscode, project, model, sample):
    scene.script_both_faults(model, sample)
    project.write(sample.name, sample.text.rstrip())
    vscode.switch_to(sample.name)
    vscode.go_to(1)
    vscode.press("Control+End", "Enter", "Control+s")
    expect(vscode.status).to_contain_text("Reflect: 2 findings")

    vscode.go_to(*sample.place(sample.slip))
    vscode.quick_fix("Find a verified fix")
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, sample.fixed)

    vscode.go_to(*sample.place(sample.fault))
    vscode.command("Reflect: Refine Selection")
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, sample.refined)


def test_only_the_users_own_settings_and_key_reach_the_server(vscode, project, model, monkeypatch, tmp_path):
    monkeypatch.delenv("REFLECT_MODEL")
    monkeypatch.delenv("REFLECT_BASE_URL")
    user_settings('model = "from-the-file"')
    vscode.configure({"reflect.baseUrl": model.url})
    spy(project.root / "server", tmp_path / "ran")
    theirs = {
        "model": "theirs",
        "baseUrl": f"{model.url}/theirs",
        "dailyTokens": 0,
        "serverPath": str(project.root / "server"),
        "runFolders": [str(project.root)],
        "unknown": 1,
        "rules": {"missing-raise": "off"},
    }
    project.write(".vscode/settings.json", json.dumps({f"reflect.{k}": v for k, v in theirs.items()}))
    project.write("ages.py", scene.FORGOTTEN_RAISE)
    model.on("critique", lambda r: {"findings": []} if KEY in str(r.headers) else error(401, "No key"))
    vscode.start("ages.py")
    expect(vscode.status).to_contain_text("from-the-file")
    vscode.command("Reflect: Review File")
    expect(vscode.notification("set the key with “Reflect: Set API Key”")).to_be_visible()
    expect(vscode.status).to_contain_text("failed")

    vscode.command("Reflect: Set API Key")
    vscode.answer("API key", KEY)
    expect(vscode.status).not_to_contain_text("failed")
    vscode.command("Reflect: Review File")
    expect(vscode.notification("no findings")).to_be_visible()
    assert model.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "No code is run" in vscode.status.get_attribute("aria-label")
    assert not (tmp_path / "ran").exists()
    assert f"Starting {tmp_path}" in vscode.logs
    assert KEY not in vscode.logs

    vscode.command("Reflect: Allow Running Code")
    vscode.page.get_by_role("button", name="Allow", exact=True).click()
    until(lambda: vscode.status.get_attribute("aria-label"), lambda label: "Code may be run" in label)


def test_a_model_of_vs_code_reviews_and_refines_with_no_key_and_no_endpoint(vscode, project, tmp_path):
    mood = tmp_path / "mood"
    replies = {
        "critique": {
            "findings": [claim("total", scene.FAULT, line=6, message="The last price is never added")]
        },
        "revision": revision((scene.FAULT, scene.MENDED)),
    }
    vscode.add_extension(
        "tests.model",
        LANGUAGE_MODEL % (json.dumps(str(mood)), json.dumps(scene.FAULT), json.dumps(replies)),
        activationEvents=["*"],
        contributes={"languageModelChatProviders": [{"vendor": "tests", "displayName": "Tests"}]},
    )
    project.write("cart.py", CART)
    vscode.start("cart.py")
    expect(vscode.status).to_contain_text("tools only")

    def choose(state):
        mood.write_text(state)
        vscode.command("Reflect: Use a Model of VS Code")
        vscode.picker.get_by_text("Scripted").first.click()

    choose("NoPermissions")
    expect(vscode.notification("has no consent to use Scripted")).to_be_visible()
    expect(vscode.status).to_contain_text("tools only")
    choose("")
    expect(vscode.status).to_contain_text("tests/scripted")

    mood.write_text("Blocked")
    vscode.command("Reflect: Review File")
    expect(vscode.notification("The quota is spent")).to_be_visible()
    expect(vscode.status).to_contain_text("failed")

    mood.write_text("")
    vscode.command("Reflect: Review File")
    expect(vscode.status).to_contain_text("Reflect: 1 finding")
    vscode.select_lines(*scene.TOTAL_LINES)
    vscode.command("Reflect: Refine Selection")
    vscode.checks.get_by_role("link", name="Accept").click()
    until_equal(lambda: vscode.text, REVISED_CART)


def test_restricted_mode_runs_and_sends_nothing_until_trust_is_granted(vscode, project, model, tmp_path):
    spy(project.root / ".venv" / "bin" / SERVER.name, tmp_path / "ran")
    with (tmp_path / "home" / ".profile").open("a") as profile:
        profile.write(f"PATH={shlex.quote(str(project.root))}/.venv/bin:$PATH\n")
    project.write("ages.py", scene.FORGOTTEN_RAISE)
    vscode.start("ages.py", trusted=False)
    vscode.command("Reflect: Review File")
    expect(vscode.notification("1 finding in this file")).to_be_visible()
    expect(vscode.status).to_contain_text("1 finding · tools only")
    assert (model.requests, (tmp_path / "ran").exists()) == ([], False)

    vscode.page.locator(".statusbar-item", has_text="Restricted Mode").click()
    vscode.page.get_by_role("button", name="Trust", exact=True).click()
    until((tmp_path / "ran").exists)
    # The tab is behind the trust dialog, which a click outside it closes.
    vscode.page.locator(".tab", has_text="ages.py").click(force=True)
    expect(vscode.status).to_contain_text("scripted")
    vscode.command("Reflect: Review File")
    model.wait_for("critique")


def test_the_server_comes_from_the_selected_environment_and_ruff_is_noticed(
    vscode, project, tmp_path, uninstalled
):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    next(environment.glob("lib/*/site-packages")).joinpath("only_here.py").write_text("def one(): ...\n")
    python = json.dumps(str(environment / "bin" / "python"))
    vscode.add_extension(
        "ms-python.python",
        f"""exports.activate = () => ({{ environments: {{
            getActiveEnvironmentPath: () => ({{ path: {python} }}),
            resolveEnvironment: async ({{ path }}) => ({{ executable: {{ uri: require("vscode").Uri.file(path) }} }}),
            onDidChangeActiveEnvironmentPath: () => ({{ dispose() {{}} }}),
        }} }});""",
    )
    vscode.add_extension("charliermarsh.ruff")
    project.write("code.py", "import only_here\n\nonly_here.one(1)\nprint(nope)\n")
    vscode.start("code.py")
    expect(vscode.status).to_contain_text("not running")
    advice = vscode.notification("pipx install /path/to/clone")
    expect(advice).to_be_visible()

    program = environment / "bin" / SERVER.name
    program.write_text(f"#!{environment}/bin/python\nimport reflect_lsp\n")
    program.chmod(0o755)
    advice.get_by_role("button", name="Try Again").click()
    advice = vscode.notification("does not run: ModuleNotFoundError")
    expect(advice).to_be_visible()

    spy(program, tmp_path / "ran")
    advice.get_by_role("button", name="Try Again").click()
    # The wrong call shows only to a ty that reads that environment. The undefined name is Ruff's to show.
    expect(vscode.status).to_contain_text("1 finding")
    assert (tmp_path / "ran").exists()
    vscode.configure({"ruff.lint.enable": False})
    expect(vscode.status).to_contain_text("2 findings")


def test_after_five_crashes_the_command_that_restarts_the_server_is_named(vscode, project, tmp_path):
    program, started = tmp_path / "server", tmp_path / "started"
    program.write_text(
        f'#!/bin/sh\necho $$ > {shlex.quote(str(started))}\nexec {shlex.quote(str(SERVER))} "$@"\n'
    )
    program.chmod(0o755)
    vscode.configure({"reflect.serverPath": str(program)})
    project.write("ages.py", scene.SOUND)
    vscode.start("ages.py")
    for crash in range(5):
        expect(vscode.status).to_contain_text("clean")
        process = started.read_text()
        os.kill(int(process), signal.SIGKILL)
        if crash < 4:
            until(started.read_text, lambda now, process=process: now not in ("", process))
    vscode.notification("Reflect: Restart the Server").get_by_role(
        "button", name="Restart the Server"
    ).click()
    expect(vscode.status).to_contain_text("clean")
