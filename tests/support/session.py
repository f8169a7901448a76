"""An editor for tests: pytest-lsp's client, with the text of its buffers."""

import asyncio
import contextlib
import os
import sys
from collections import defaultdict

import pytest_lsp
from lsprotocol import types
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, LanguageClient, register_lsp_features

from tests.support.projects import COMMAND, dedented

SETTLED = ("clean", "findings", "failed", "partial", "skipped")
_PATIENCE = int(os.environ.get("EDITOR_PATIENCE", "60"))
_WIDTHS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def position_in(text, index, encoding):
    codec, width = _WIDTHS[encoding]
    lines = text[:index].replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return types.Position(len(lines) - 1, len(lines[-1].encode(codec)) // width)


def index_in(text, position, encoding):
    """Fails for a position that is not in the text."""
    before = text.encode().splitlines(keepends=True)[: position.line]
    assert len(before) == position.line
    start = len(b"".join(before).decode())
    codec, width = _WIDTHS[encoding]
    line = text[start:].replace("\r", "\n").split("\n")[0].encode(codec)
    assert position.character * width <= len(line)
    return start + len(line[: position.character * width].decode(codec))


def _converter():
    """lsprotocol reads any action that has a command as a bare Command."""
    converter = pytest_lsp.client.default_converter()
    converter.register_structure_hook(
        types.Command | types.CodeAction, lambda value, _: converter.structure(value, types.CodeAction)
    )
    return converter


def _shared_start(one, other):
    return next(
        (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]),
        min(len(one), len(other)),
    )


class Buffer:
    def __init__(self, session, uri, path, text):
        self.session, self.uri, self.path, self.text = session, uri, path, text
        self.version = 0 if session.profile == "neovim" else 1
        self.id = types.TextDocumentIdentifier(uri)

    @property
    def diagnostics(self):
        return list(self.session.client.diagnostics.get(self.uri, ()))

    @property
    def shown(self):
        """Each diagnostic's rule, and the text that it underlines."""
        return [(d.code, self.text[slice(*self.indexes(d.range))]) for d in self.diagnostics]

    @property
    def status(self):
        return self.session.statuses[self.uri][-1]

    def indexes(self, range_):
        return [index_in(self.text, end, self.session.encoding) for end in (range_.start, range_.end)]

    def range(self, quote):
        return self._range(start := self.text.index(quote), start + len(quote))

    def _range(self, start, end):
        return types.Range(*(position_in(self.text, index, self.session.encoding) for index in (start, end)))

    def replace(self, old, new):
        """Types the smallest edit that does it."""
        start = self.text.index(old)
        same = _shared_start(old, new)
        tail = _shared_start(old[same:][::-1], new[same:][::-1])
        self.edit([(start + same, start + len(old) - tail, new[same : len(new) - tail])])

    def edit(self, edits):
        changes = []
        for start, end, new in sorted(edits, reverse=True):
            changes.append(types.TextDocumentContentChangePartial(self._range(start, end), new))
            self.text = self.text[:start] + new + self.text[end:]
        self.version += 2
        named = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        self.session.client.text_document_did_change(types.DidChangeTextDocumentParams(named, changes))

    def apply(self, workspace_edit):
        """False for an edit of an older version."""
        return self.session.apply(workspace_edit)

    def start_save(self, reason=None):
        if reason:
            self.session.client.text_document_will_save(types.WillSaveTextDocumentParams(self.id, reason))
        self.path.write_bytes(self.text.encode())
        self.session.statuses[self.uri].clear()
        self.session.client.text_document_did_save(types.DidSaveTextDocumentParams(self.id))

    async def save(self):
        await self.session.sync()
        self.start_save()
        await self.settled()

    async def settled(self):
        """What an earlier review said may still be on its way, so the server first answers all that was sent."""
        await self.session.sync()
        statuses = self.session.statuses[self.uri]
        await self.session.until(
            lambda: (
                statuses
                and statuses[-1].state in SETTLED
                and (len(statuses) > 1 or statuses[-1].state == "skipped")
            )
        )

    async def comes_to(self, state):
        await self.session.until(lambda: self.session.statuses[self.uri] and self.status.state == state)

    async def hover(self, quote):
        params = types.HoverParams(self.id, self.range(quote).start)
        return (await self.session.client.text_document_hover_async(params)).contents.value

    async def actions(self, quote, only=None, trigger=None):
        context = types.CodeActionContext([], only, trigger)
        return await self.session.client.text_document_code_action_async(
            types.CodeActionParams(self.id, self.range(quote), context)
        )

    async def action(self, quote, title):
        (found,) = [action for action in await self.actions(quote) if title in action.title]
        return found

    async def checked_fix(self, quote):
        """Asks again while the check outlasts the server's wait for it, or a review has yet to show the finding."""
        async with asyncio.timeout(_PATIENCE):
            while not (fixes := [action for action in await self.actions(quote) if action.is_preferred]):
                await asyncio.sleep(0.01)
        (fix,) = fixes
        return fix

    async def take(self, action):
        if action.command:
            return await self.session.execute(action.command.command, *action.command.arguments)
        assert self.apply(action.edit)
        return await self.session.sync()

    def command(self, name, quote=None, **arguments):
        """Starts it, and gives a future."""
        return self.session.execute(
            f"reflect.{name}", {"uri": self.uri, "range": quote and self.range(quote), **arguments}
        )

    def close(self):
        self.session.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))


class Session:
    def __init__(self, project, profile, settings):
        self.project, self.profile, self.settings = project, profile, settings
        self.statuses = defaultdict(list)
        self.reviews = {}
        """The latest list of each folder's branch."""
        self.buffers = {}
        self.previews = []
        self.accepts = True
        """The answer to a preview, or a future of it."""
        self.withdrawn = []
        self.offers = []
        """Each message with a button, and the future that presses it."""
        self.before_edit = lambda: None
        self.answers_settings = asyncio.Event()
        self.answers_settings.set()
        self.client = LanguageClient(converter_factory=_converter)

        def apply_edit(params):
            self.before_edit()
            applied = self.apply(params.edit)
            # Neovim says that it applied an edit that it refused.
            return types.ApplyWorkspaceEditResult(applied or profile == "neovim")

        async def preview(params):
            self.previews.append(params)
            return {"accepted": await self.accepts if asyncio.isfuture(self.accepts) else self.accepts}

        async def offer(params):
            self.offers.append((params.message, pressed := asyncio.get_running_loop().create_future()))
            await pressed
            return params.actions[0]

        async def configuration(params):
            await self.answers_settings.wait()
            return [self.settings.get(item.scope_uri, self.settings.get("all")) for item in params.items]

        features = {
            "reflect/status": lambda params: self.statuses[params.uri].append(params),
            "reflect/review": lambda params: self.reviews.update({params.uri: params}),
            "reflect/preview": preview,
            "reflect/withdraw": lambda params: self.withdrawn.append(params),
            types.WINDOW_SHOW_MESSAGE_REQUEST: offer,
            types.WORKSPACE_APPLY_EDIT: apply_edit,
            types.CLIENT_REGISTER_CAPABILITY: lambda params: None,
            types.WORKSPACE_CONFIGURATION: configuration,
        }
        register_lsp_features(self.client, {**DEFAULT_CLIENT_FEATURES, **features})

    @property
    def messages(self):
        return [message.message for message in self.client.messages]

    def apply(self, workspace_edit):
        """All of it, or nothing when a part is of an older version. A closed file is opened, and not saved."""
        changes = [c for c in workspace_edit.document_changes if isinstance(c, types.TextDocumentEdit)]
        targets = [change.text_document for change in changes]
        if any(t.version is not None and t.version < self.buffers[t.uri].version for t in targets):
            return False
        for change in workspace_edit.document_changes:
            if isinstance(change, types.CreateFile):
                self.project.write(self.name_of(change.uri), "")
                continue
            uri = change.text_document.uri
            buffer = (
                self.open_now(self.name_of(uri))
                if change.text_document.version is None
                else self.buffers[uri]
            )
            buffer.edit([(*buffer.indexes(edit.range), edit.new_text) for edit in change.edits])
        return True

    def name_of(self, uri):
        return uri.removeprefix(f"{self.project.root.as_uri()}/")

    def shown_in(self, name):
        """The rule and the line, from 1, of each diagnostic of a file that need not be open."""
        found = self.client.diagnostics.get((self.project.root / name).as_uri(), ())
        return [(diagnostic.code, diagnostic.range.start.line + 1) for diagnostic in found]

    async def listed(self, folder=None):
        """Once a folder's review is quiet, each file of its list with the rule and line of each finding."""
        uri = (folder or self.project.root).as_uri()
        await self.sync()
        await self.until(lambda: self.reviews[uri].state == "done")
        return {f.path: [(x.rule, x.position.line + 1) for x in f.findings] for f in self.reviews[uri].files}

    async def comes_to_list(self, expected):
        """The same, of the files that have findings."""
        await self.sync()
        seen = []

        def is_there():
            review = self.reviews[self.project.root.as_uri()]
            seen[:] = [{f.path: [x.rule for x in f.findings] for f in review.files if f.findings}]
            return review.state == "done" and seen == [expected]

        try:
            await self.until(is_there)
        finally:
            assert seen == [expected]

    def write(self, name, text):
        """Changes a file on disk, and tells the server as VS Code does."""
        self.report(self.project.write(name, text))

    def report(self, path, kind=types.FileChangeType.Changed):
        change = types.FileEvent(path.as_uri(), kind)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([change]))

    def open_now(self, name, text=None, language="python"):
        """`name` is a path in the project, or a URI."""
        path = None if ":" in name else self.project.root / name
        if path and text is not None:
            self.project.write(name, text)
        text = path.read_bytes().decode() if path else dedented(text)
        uri = path.as_uri() if path else name
        buffer = self.buffers[uri] = Buffer(self, uri, path, text)
        self.statuses[uri].clear()
        item = types.TextDocumentItem(uri, language, buffer.version, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return buffer

    async def open(self, name, text=None, language="python"):
        buffer = self.open_now(name, text, language)
        await buffer.settled()
        return buffer

    def execute(self, command, *arguments):
        return asyncio.ensure_future(
            self.client.workspace_execute_command_async(types.ExecuteCommandParams(command, list(arguments)))
        )

    def configure(self, **settings):
        self.settings["all"] = settings
        self.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(None))

    async def sync(self):
        """Returns once the server has handled all that was sent."""
        nowhere = types.HoverParams(types.TextDocumentIdentifier("untitled:none"), types.Position(0, 0))
        await self.client.text_document_hover_async(nowhere)

    async def until(self, condition):
        for _ in range(_PATIENCE * 100):
            if condition():
                return
            await asyncio.sleep(0.01)
        latest = [statuses[-1:] for statuses in self.statuses.values()]
        raise AssertionError(f"it never happened: {latest} {self.messages} {self.client.log_messages}")


@contextlib.asynccontextmanager
async def editing(
    project, profile="neovim", *, encoding=None, folders=None, settings=None, options=None, prelude=""
):
    """`prelude` is Python that the server runs first, to replace a clock or a time limit."""
    session = Session(project, profile, settings or {})
    client = session.client
    command = [sys.executable, "-c", f"{prelude}\nimport reflect_lsp.__main__"] if prelude else COMMAND
    await client.start_io(*command, "serve", "--stdio", env=dict(os.environ))
    capabilities = pytest_lsp.client_capabilities(profile)
    if encoding:
        capabilities.general.position_encodings = [encoding]
    folders = [project.root] if folders is None else folders
    result = await client.initialize_session(
        types.InitializeParams(
            capabilities,
            client_info=types.ClientInfo("Neovim" if profile == "neovim" else "Visual Studio Code"),
            workspace_folders=[types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders],
            initialization_options={"savePause": 0, "client": {"status": True, "review": True}}
            | (options or {}),
        )
    )
    session.capabilities = result.capabilities
    session.encoding = getattr(
        result.capabilities.position_encoding, "value", result.capabilities.position_encoding
    )
    try:
        yield session
        assert not [
            message
            for message in session.messages
            if "fault in reflect-lsp" in message or "Error in server" in message
        ], client.log_messages
    finally:
        # pygls's client cannot stop while it is answering a request.
        session.answers_settings.set()
        for waiting in filter(
            asyncio.isfuture, [session.accepts, *(pressed for _, pressed in session.offers)]
        ):
            waiting.cancel()
        await asyncio.wait_for(client.shutdown_session(), 30)
        await client.stop()
