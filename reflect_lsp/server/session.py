"""What every part of the server shares."""

from contextlib import suppress
from pathlib import Path

from pygls.lsp.server import LanguageServer

from reflect_lsp.app.project import Project
from reflect_lsp.critique.context import Context
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.history import NoBaseError
from reflect_lsp.server.documents import Document, Documents
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.results import Results
from reflect_lsp.server.tasks import Tasks
from reflect_lsp.server.workspace import Workspace


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.editor = Editor(server)
        self.documents = Documents()
        self.results = Results()
        self.workspace = Workspace(self.editor)
        self.tasks = Tasks(self.editor)
        self.publisher = Publisher(self.editor, self.documents, self.workspace, self.results)
        self.bases: dict[Path, str] = {}
        """For each folder whose branch is under review, the ref that the branch is based on."""

    async def context(self, project: Project, document: Document) -> Context:
        """The code as the user sees it: with what is typed in other files, unless that is half typed.

        While its branch is under review, the change is the branch's, so both reviews ask the same and agree.
        """
        head, change = project.history.work_tree(), None
        if base := self.bases.get(self.workspace.folder_of(document.path or project.root) or project.root):
            with suppress(NoBaseError, ToolError):
                change = await project.history.change(head, base, lambda path: not project.excludes(path))
        typed = [other for other in self.documents.unsaved() if other.parses]
        for other in typed:
            other.is_lent |= other is not document
        return (await project.context(head, change)).with_buffers(other.snapshot for other in typed)
