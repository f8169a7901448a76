"""The doctor's lines on the languages that need a server of the user's."""

from collections.abc import AsyncIterator

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.critique.driver import analyse
from reflect_lsp.languages.servers.toolchain import NoServerError, ServerToolchain
from reflect_lsp.processes import ToolError
from reflect_lsp.settings.languages import KNOWN, NAMES
from reflect_lsp.text.snapshot import Snapshot


async def language_lines(project: Project) -> AsyncIterator[Line]:
    names = project.settings.languages
    yield (
        "on",
        "languages",
        "all" if set(names) == set(NAMES) else f"{', '.join(names) or 'none'}; others where a file is named",
    )
    for known in KNOWN:
        if isinstance(toolchain := project.toolchains[known.name], ServerToolchain):
            yield await _server_line(project, known.name, toolchain)


async def _server_line(project: Project, name: str, toolchain: ServerToolchain) -> Line:
    """A server counts as working when it finds the fault in a rule's bad example."""
    (tool,) = LANGUAGES[name].analysers
    try:
        program = await toolchain.find()
    except NoServerError as error:
        return "off", tool, str(error)
    except ToolError as error:
        return "FAIL", tool, str(error)
    examples = [
        code
        for rule in project.rulebook.rules
        if rule.language == name and rule.codes[tool]
        for code in rule.bad
    ]
    probes = [Snapshot.from_text(code, LANGUAGES[name].grammar) for code in examples[:1]]
    report = await analyse(await project.context(), probes, strict=True)
    if report.failures or (probes and not report.findings):
        said = [*(failure.message for failure in report.failures), *report.notes, "it misses a planted fault"]
        return "FAIL", tool, f"{program.path}: {said[0]}"
    return "on", tool, f"{program.version}, at {program.path}"
