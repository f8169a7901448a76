"""Lists the languages, as data. Settings, critics and editors take their names from here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Known:
    """Holds all that is needed of a language before one of its files is parsed."""

    name: str
    """It is spelt as in the `languages` setting."""
    title: str
    files: str
    """Its suffixes, and the whole names of files that have none, in lower case."""
    buffer_ids: str
    """These are the editors' words for it."""
    comment: str = "//"
    """It gives what opens a comment, and after a space what closes it."""
    depth: Literal["text", "outline", "toolchain"] = "outline"
    """An outline is `languages/outlines/NAME.scm`. A toolchain is `LANGUAGE` in `languages/NAME/language.py`."""
    parser: str = ""
    """It names the function that gives an outline's grammar, where it is not `tree_sitter_NAME.language`."""

    @property
    def suffixes(self) -> list[str]:
        return [word for word in self.files.split() if word.startswith(".")]


STUB = ".pyi"
SCRIPT_SUFFIXES = ("", ".cgi", ".fcgi", ".wsgi")
"""The first line of such a file tells its language."""
_SCRIPTS = ".ts .tsx .mts .cts .js .jsx .mjs .cjs"
TEXT = Known("text", "text", "", "", "", "text")
"""It takes every file that no other language does."""
KNOWN = (
    Known("python", "Python", ".py .pyw", "python", "#", "toolchain"),
    Known("notebook", "notebook", ".ipynb", "", "#", "toolchain"),
    Known("typescript", "TypeScript", _SCRIPTS, "typescript javascript tsx jsx", "//", "toolchain"),
    Known("go", "Go", ".go", "go", "//", "toolchain"),
    Known("java", "Java", ".java", "java"),
    Known("kotlin", "Kotlin", ".kt .kts", "kotlin"),
    Known("csharp", "C#", ".cs .csx", "csharp cs c-sharp", parser="tree_sitter_c_sharp.language"),
    Known("ruby", "Ruby", ".rb .rake .gemspec .ru .jbuilder gemfile rakefile", "ruby", "#"),
    Known("php", "PHP", ".php .phtml", "php", parser="tree_sitter_php.language_php"),
    Known("rust", "Rust", ".rs", "rust"),
    Known("c", "C", ".c .h", "c", "/* */"),
    Known("cpp", "C++", ".cc .cpp .cxx .hh .hpp .hxx .ino", "cpp"),
    Known("swift", "Swift", ".swift", "swift"),
    Known("shell", "shell", ".sh .bash", "shellscript sh bash", "#", parser="tree_sitter_bash.language"),
    Known("yaml", "YAML", ".yml .yaml", "yaml dockercompose github-actions-workflow", "#"),
    Known("json", "JSON", ".json .jsonc", "json jsonc", ""),
    Known("toml", "TOML", ".toml", "toml", "#"),
    Known("html", "HTML", ".html .htm", "html htmldjango django-html jinja-html", "<!-- -->"),
    Known("css", "CSS", ".css", "css", "/* */"),
    TEXT,
)
BY_NAME = {known.name: known for known in KNOWN}
NAMES = tuple(BY_NAME)
CRITIC_NAMES = tuple(name for name in NAMES if name != "notebook")
"""A critic may name these. What holds for Python holds for notebooks."""

_BY_FILE = {word: known for known in KNOWN for word in known.files.split()}


def known_for(path: Path) -> Known:
    """Tells a file's language by its name alone."""
    return _BY_FILE.get((path.suffix or path.name).lower(), TEXT)


def has_tools(name: str) -> bool:
    return BY_NAME[name].depth == "toolchain"
