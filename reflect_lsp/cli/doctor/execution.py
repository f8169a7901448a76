"""Whether code can be run."""

from collections.abc import AsyncIterator

from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.languages.python.environment import find_environment, package_folders
from reflect_lsp.sandbox import Grants, Guarantee, SandboxError, choose_sandbox


async def execution_lines(project: Project) -> AsyncIterator[Line]:
    yield await _execution(project)
    try:
        grants = Grants.of(project.settings, project.root)
    except SandboxError as error:
        yield "FAIL", "grants", str(error)
    else:
        given = [*grants.variables, *(f"port {port}" for port in grants.ports), *map(str, grants.sockets)]
        if given:
            yield "on", "grants", f"the project's tests get {', '.join(given)}"
    environment = find_environment(project.root, project.settings.python)
    packages = package_folders(environment) if environment else []
    if packages and not any((folder / "pytest").is_dir() for folder in packages):
        yield (
            "off",
            "pytest",
            "not in that environment; without it, --run runs only unittest and Django tests",
        )


async def _execution(project: Project) -> Line:
    settings = project.settings
    if settings.run and not settings.sandbox:
        return "on", "execution", "allowed, WITHOUT a sandbox"
    try:
        sandbox = await choose_sandbox()
    except SandboxError as error:
        return ("FAIL" if settings.run else "off"), "execution", str(error)
    lacks = "; ".join(lack.value for lack in Guarantee if lack not in sandbox.guarantees)
    works = (
        f"the sandbox works ({sandbox.name}: code {lacks})"
        if lacks
        else f"the sandbox works ({sandbox.name})"
    )
    if settings.run:
        return "on", "execution", f"allowed, and {works}"
    return "off", "execution", f"{works}; allow running code with --run, or `run-folders` in your settings"
