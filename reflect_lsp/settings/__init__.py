"""Declares every setting and who may set it, and lists the languages that settings, critics and editors name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

VARIABLES = {name: f"REFLECT_{name.upper()}" for name in ("provider", "model", "base_url", "api_key")}

RuleSetting = Literal["off", "critical", "major", "minor"]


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


def _user(default: Any, **limits: float) -> Any:
    """Flags, the environment, the user's own file or the editor set it. A repository never does."""
    return field(default=default, metadata={"trust": "user", **limits})


def _cap(default: Any, **limits: float) -> Any:
    """A repository may lower it, never raise it."""
    return field(default=default, metadata={"trust": "cap", **limits})


@dataclass(frozen=True)
class Settings:
    version: Literal[1] = 1

    provider: Literal["openai", "anthropic", "claude-code", "codex", "editor"] = _user("openai")
    model: str | None = _user(None)
    base_url: str | None = _user(None)
    api_key: str | None = field(default=None, repr=False, metadata={"trust": "user"})
    reviser_model: str | None = _user(None)
    second_opinion_model: str | None = _user(None)
    input_price: float | None = _user(None, least=0)
    cached_input_price: float | None = _user(None, least=0)
    cache_write_price: float | None = _user(None, least=0)
    output_price: float | None = _user(None, least=0)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = _user(None)
    # The defaults of `timeout` and `reply_tokens` give way to a model that needs more. The user's values do not.
    timeout: float = _user(60.0, least=0.01)
    batch_tokens: int = _user(40_000, least=100)
    reply_tokens: int = _user(4096, least=256)

    concurrency: int = _cap(4, least=1, most=64)
    max_tokens: int = _cap(1_000_000, least=0)
    save_tokens: int = _cap(30_000, least=0)
    daily_tokens: int = _cap(5_000_000, least=0)
    max_cost: float | None = _cap(None, least=0)
    daily_cost: float | None = _cap(None, least=0)
    max_seconds: float | None = _cap(None, least=0)
    lookup_rounds: int = _cap(8, least=0, most=32)
    # In rising order of spend, which is how a repository's value is compared.
    on_save: Literal["off", "edited", "all"] = _cap("all")
    save_pause: float = _user(1.5, least=0)

    python: str | None = _user(None)
    tsc: str | None = _user(None)
    gopls: str | None = _user(None)
    run: bool = _user(False)
    run_folders: tuple[str, ...] = _user(())
    sandbox: bool = _user(True)
    run_timeout: float = _cap(10.0, least=0.1)
    run_memory: int = _cap(2048, least=64)
    run_variables: tuple[str, ...] = _user(())
    run_env_file: str | None = _user(None)
    run_ports: tuple[int, ...] = _user(())
    run_sockets: tuple[str, ...] = _user(())
    run_paths: tuple[str, ...] = _user(())
    proof_grants: bool = _user(False)
    test_command: str | None = None

    languages: tuple[str, ...] = field(default=NAMES, metadata={"choices": NAMES})
    rules: Mapping[str, RuleSetting] = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    fail_on: Literal["critical", "major", "minor", "never"] = "major"
    send_other_files: bool = _user(True)
    guidance: bool = False
    second_opinion: bool = True
    learn: bool = _user(True)
    evidence_only: tuple[Literal["ruff", "ty", "tsc", "gopls"], ...] = _user(())

    threshold: int = field(default=85, metadata={"least": 0, "most": 100})
    max_rounds: int = field(default=3, metadata={"least": 1, "most": 8})
    breadth: int = field(default=1, metadata={"least": 1, "most": 8})
    log_source: bool = _user(False)

    origins: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Says where each field was set, in words for advice. The loader fills it, and no file can set it."""

    def named(self, name: str) -> str:
        """Names a setting as this user set it, for advice. One that is not set is named as they could set it."""
        in_file = f"`{name.replace('_', '-')}` in your config.toml"
        return self.origins.get(name) or VARIABLES.get(name) or in_file
