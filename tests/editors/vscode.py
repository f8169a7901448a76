"""A real VS Code: code-server on loopback, in Chromium."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from tests.editors.scene import PATIENCE, REPOSITORY, SQUIGGLES, until
from tests.support.programs import require, unavailable

_SETTINGS = {
    "chat.disableAIFeatures": True,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.reduceMotion": "on",
    "remote.autoForwardPorts": False,
    "files.autoSave": "off",
    "git.enabled": False,
    "telemetry.telemetryLevel": "off",
    "security.workspace.trust.startupPrompt": "never",
    "editor.minimap.enabled": False,
    # VS Code's own TypeScript neither marks the samples nor looks for type packages.
    "typescript.validate.enable": False,
    "typescript.disableAutomaticTypeAcquisition": True,
    "typescript.tsserver.useSyntaxServer": "always",
    # What a test types is what the buffer gets.
    "editor.quickSuggestions": {"other": "off"},
    "editor.autoIndent": "none",
    "editor.autoClosingBrackets": "never",
    "editor.autoClosingQuotes": "never",
}
_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    program = require("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_BROWSER_FLAGS)


def _code_server(folder, *arguments, **options):
    installed = REPOSITORY / ".tools" / "code-server" / "bin" / "code-server"
    program = installed if installed.exists() else Path(require("code-server"))
    places = ["--config", folder / "config.yaml", "--user-data-dir", folder / "data"]
    # Its launcher takes `node` from PATH, and needs the one beside it.
    path = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        [program, *places, "--extensions-dir", folder / "extensions", *arguments],
        env=os.environ | {"PATH": path, "EXTENSIONS_GALLERY": "{}", "XDG_DATA_HOME": str(folder)},
        **options,
    )


def install_vsix(folder):
    vsix = REPOSITORY / "editors" / "vscode" / "reflect-lsp.vsix"
    if not vsix.exists():
        unavailable("the extension is not built; `make vsix` builds it")
    assert _code_server(folder, "--install-extension", vsix).wait() == 0
    return folder / "extensions"


class VSCode:
    def __init__(self, browser, extensions, root, folder):
        self.root, self.folder = root, folder
        self._browser = browser
        self._stack = contextlib.ExitStack()
        # Without its index, VS Code takes every folder here for an installed extension.
        shutil.copytree(extensions, folder / "extensions", ignore=shutil.ignore_patterns("extensions.json"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_extension(self, identifier, script="", **more):
        """A stand-in for an extension that only the Marketplace has."""
        publisher, name = identifier.split(".")
        folder = self.folder / "extensions" / f"{identifier}-1.0.0"
        folder.mkdir()
        manifest = {"publisher": publisher, "name": name, "version": "1.0.0", "main": "main.js"}
        manifest |= {"engines": {"vscode": "^1.91.0"}, "activationEvents": []} | more
        (folder / "package.json").write_text(json.dumps(manifest))
        (folder / "main.js").write_text(script)

    def configure(self, settings):
        """Machine settings, which under code-server are those of the host."""
        self._write("Machine", settings)

    def start(self, name, trusted=True, settings=None, size=(1280, 720), scale=1, folders=None):
        self._write("User", _SETTINGS | (settings or {}))
        flags = ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
        flags += ["--disable-workspace-trust"] * trusted
        log = self.folder / "code-server.log"
        with log.open("w") as output:
            arguments = ["--bind-addr", "127.0.0.1:0", "--auth", "none", *flags]
            process = _code_server(
                self.folder, *arguments, stdout=output, stderr=output, start_new_session=True
            )
        self._stack.callback(process.wait)
        self._stack.callback(os.killpg, process.pid, signal.SIGKILL)
        address = until(lambda: re.search(r"listening on http://(127\.0\.0\.1:\d+)/", log.read_text()))[1]
        viewport = {"width": size[0], "height": size[1]}
        context = self._browser.new_context(viewport=viewport, device_scale_factor=scale)
        self._stack.callback(context.close)
        self.page = context.new_page()
        # For whoever has to find out why a test failed.
        self._stack.callback(self.page.screenshot, path=self.folder / "last.png")
        self.page.set_default_timeout(PATIENCE * 1000)
        self.path = self.root / name
        payload = json.dumps([["openFile", f"vscode-remote://{address}{self.path}"]])
        opened = {"folder": self.root}
        if folders:
            opened = {"workspace": self.folder / "both.code-workspace"}
            opened["workspace"].write_text(json.dumps({"folders": [{"path": str(path)} for path in folders]}))
        self.page.goto(f"http://{address}/?{urlencode(opened | {'payload': payload})}")
        self.status = self.page.locator(".statusbar-item", has_text="Reflect:")
        self.editor = self.page.locator('.monaco-editor[data-uri^="vscode-remote"]')
        self.squiggles = self.editor.locator(SQUIGGLES)
        self.diff = self.page.locator(".monaco-diff-editor")
        self.checks = self.page.locator(".review-widget:not(.cell-comment-container)")
        self.review = self.page.locator(".part.sidebar")
        self.picker = self.page.locator(".quick-input-widget")
        expect(self.status).to_be_visible()
        expect(self.status).not_to_contain_text("starting")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.type(text)

    def command(self, title):
        """The palette keeps the list that it opened with, and a busy VS Code is late to enable some commands."""
        row = self.picker.locator(".monaco-list-row", has_text=title).first

        def is_listed():
            self.press("F1")
            self.picker.locator("input").fill(f">{title}")
            with contextlib.suppress(AssertionError):
                expect(row).to_be_visible(timeout=10_000)
                return True
            self.press("Escape")
            return False

        until(is_listed)
        row.click()

    def answer(self, title, text):
        expect(self.picker).to_contain_text(title)
        self.picker.locator("input").fill(text)
        self.press("Enter")

    def open(self, name):
        """The list reorders as results come in, so a click may land on another file."""
        editor = self.page.locator(f'.monaco-editor[data-uri*="/{name}"]:visible').first

        def is_opened():
            self.press("Escape", "Control+p")
            # By its whole path, since the search keeps its first list of the files.
            self.picker.locator("input").fill(str(self.root / name))
            self.picker.locator(f'.monaco-list-row[aria-label^="{Path(name).name}"]').first.click()
            with contextlib.suppress(AssertionError):
                expect(editor).to_be_visible(timeout=5000)
            return editor.is_visible()

        until(is_opened)

    def switch_to(self, name):
        """As at a start, with that file alone in view."""
        self.command("File: Save All")
        expect(self.page.locator(".tab.dirty")).to_have_count(0)
        self.command("View: Close All Editor Groups")
        self.command("Notifications: Clear All Notifications")
        self.open(name)
        expect(self.status).not_to_contain_text("starting")

    def cell(self, words):
        return self.page.locator('.monaco-editor[data-uri^="vscode-notebook-cell"]:visible', has_text=words)

    def go_to(self, line, column=1):
        self.editor.locator(".view-line").first.click()
        self.press("Control+Home", *["ArrowDown"] * (line - 1), *["ArrowRight"] * (column - 1))

    def select_lines(self, first, last):
        self.go_to(first)
        self.press(*["Shift+ArrowDown"] * (last - first), "Shift+End")

    def quick_fix(self, title):
        """The server lists a fix only once it has passed its checks, so the menu may need a second look."""
        rows = self.page.locator(".action-widget .monaco-list-row")
        row = rows.filter(has_text=title)

        def is_offered():
            # With no menu open, Escape would leave a notebook's cell.
            self.press(*["Escape"] * rows.first.is_visible(), "Control+.")
            # VS Code drops the key's request when new diagnostics start a listing of its own.
            with contextlib.suppress(AssertionError):
                expect(rows.first).to_be_visible(timeout=5000)
            return row.count()

        until(is_offered)
        while "focused" not in row.get_attribute("class"):
            self.press("ArrowDown")
        self.press("Enter")

    def row(self, words):
        """Of the Review view."""
        return self.review.locator(".monaco-list-row", has_text=words)

    def on_row(self, words, action):
        """The buttons show only under the pointer, and rows move as the list is kept current."""

        def is_pressed():
            self.row(words).hover()
            with contextlib.suppress(PlaywrightTimeoutError):
                self.row(words).get_by_role("button", name=action).click(timeout=5000)
                return True
            return False

        until(is_pressed)

    def notification(self, words):
        return self.page.locator(".notification-list-item", has_text=words)

    @property
    def text(self):
        """What the file's editor shows, whose lines are in no order in the page."""
        lines = self.editor.locator(".view-line").evaluate_all(
            "lines => lines.sort((a, b) => a.offsetTop - b.offsetTop).map(line => line.textContent)"
        )
        return "\n".join(line.replace("\xa0", " ").rstrip() for line in lines)

    @property
    def logs(self):
        return "\n".join(path.read_text(errors="replace") for path in self.folder.rglob("*.log"))

    def _write(self, level, settings):
        path = self.folder / "data" / level / "settings.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
