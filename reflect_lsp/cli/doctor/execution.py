"""Whether code can be run."""

from collections.abc import AsyncIterator

from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.languages.python.environment import find_environment, package_folders
from reflect_lsp.sandbox.bubblewrap import probe


async def execution_lines(project: Project) -> AsyncIterator[Line]:
    yield _execution(project)
    environment = find_environment(project.root, project.settings.python)
    packages = package_folders(environment) if environment else []
    if packages and not any((folder / "pytest").is_dir() for folder in packages):
        yield "off", "pytest", "not in that environment; install it there for --run to run your tests"


def _execution(project: Project) -> Line:
    settings = project.settings
    if settings.run and not settings.sandbox:
        return "on", "execution", "allowed, WITHOUT a sandbox"
    if problem := probe():
        return ("FAIL" if settings.run else "off"), "execution", problem
    if settings.run:
        return "on", "execution", "allowed, and the sandbox works"
    return (
        "off",
        "execution",
        "the sandbox works; allow running code with --run, or `run-folders` in your settings",
    )
