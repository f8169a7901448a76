"""Decides where code may run, and what the user grants it: variables, an env file, ports, sockets and folders."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from reflect_lsp.execution.results import Author, RunError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.file_kinds import holds_credentials
from reflect_lsp.sandbox.program import SYSTEM_PATH, Program, SandboxError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import holds_home, up_to_repository
from reflect_lsp.store.database import digest
from reflect_lsp.text import Masker

_USUAL = {"LANG": "C.UTF-8", "TERM": "xterm"}
"""Programs take these for granted. On a dumb terminal, tests that expect colours would fail."""
_PASSED_ON = ("SYSTEMROOT", "TZ", "DJANGO_SETTINGS_MODULE", "DJANGO_CONFIGURATION")
"""They say how tests run, and hold no secret."""
_NAME = re.compile(r"[A-Za-z_][\w.]*\*?")
_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")
_SECRET_NAME = re.compile(r"PASS|PWD|SECRET|TOKEN|KEY|PIN\b", re.IGNORECASE)
_COMMON = re.compile(r".{,3}|true|false|none|null|\d{,5}", re.IGNORECASE)
"""Masking such a value would garble each message that holds a number or a small word."""
_CUT = re.compile(r"(\.\.\.|\[\d+ chars\])")
_DEEPEST = 2
_SHORTEST_PART = 3
_LARGEST_FILE = 2**20
_LOGIN = re.compile(rb"(?i)pass|secret|token|key|<server>|://[^/]*@|\0")
_OF_ANY_SHELL = re.compile(
    r"_|HOME|PATH|(OLD)?PWD|USER|LOGNAME|LANG|LC_\w+|TMPDIR|TEMP|TZ|SHLVL|SHELL|EDITOR|COLUMNS|LINES|(COLOR)?TERM\w*"
    r"|\w*_COLOR|(?i:\w*_proxy)|CI|GITHUB_ACTIONS|DEBUG|NODE_ENV"
)
_OF_A_TOOLCHAIN = re.compile(
    r"auth\.(json|toml)|settings(-security)?\.xml|gradle\.properties|(?i:nuget\.config)|\.(yarnrc.*|gemrc|ssh|aws|git)"
)
"""These settings often hold a registry's password."""


@dataclass(frozen=True)
class Grants:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    env_file: Path | None = None
    ports: tuple[int, ...] = ()
    sockets: tuple[Path, ...] = ()
    paths: tuple[Path, ...] = ()
    """These folders may be read."""
    hides_credentials: bool = False
    """The credential files in those folders are not granted with them."""

    @classmethod
    def of(cls, settings: Settings, root: Path) -> "Grants":
        """Raises SandboxError for a grant that is wrong. A relative path counts from `root`."""
        for name in settings.run_variables:
            if not _NAME.fullmatch(name):
                # The rest may be a value, which is not ours to show.
                shown = repr(re.sub(r"=.*", "=...", name, flags=re.DOTALL))
                raise SandboxError(f"`run-variables` takes names, such as DATABASE_URL or APP_*, not {shown}")
        for port in settings.run_ports:
            if not 0 < port < 2**16:
                raise SandboxError(f"`run-ports` takes ports from 1 to 65535, not {port}")
        sockets = tuple(_path(root, name) for name in settings.run_sockets)
        for path in sockets:
            if not path.is_socket():
                raise SandboxError(f"`run-sockets` names {path}, which is no socket; is its server running?")
        paths = tuple(_path(root, name) for name in settings.run_paths)
        for path in paths:
            if not path.is_dir():
                raise SandboxError(f"`run-paths` names {path}, which is no folder")
            if holds_home(Path(os.path.realpath(path))):
                raise SandboxError(f"`run-paths` names {path}, which would show all of your home folder")
        env_file = _path(root, settings.run_env_file) if settings.run_env_file else None
        wanted = (name for name in os.environ if any(fnmatchcase(name, p) for p in settings.run_variables))
        named = {name: os.environ[name] for name in wanted}
        from_file = read_env_file(env_file, named) if env_file else {}
        return cls({**from_file, **named}, env_file, settings.run_ports, sockets, paths)

    @property
    def programs(self) -> list[str]:
        """Lists the folders on the user's PATH that are granted."""
        return [each for each in os.get_exec_path() if any(map(Path(each).is_relative_to, self.paths))]

    def given_to(self, program: Program) -> Program:
        folders = {*self.paths, *(Path(os.path.realpath(folder)) for folder in self.paths)}
        credentials = [file for folder in folders if self.hides_credentials for file in _credentials(folder)]
        path = program.environment.get("PATH", "")
        path = path.replace(SYSTEM_PATH, os.pathsep.join([*self.programs, SYSTEM_PATH]))
        return replace(
            program,
            environment={**program.environment, "PATH": path, **self.variables},
            installations=(*program.installations, *folders),
            hidden=(*program.hidden, *credentials),
            shown=(self.env_file,) if self.env_file else (),
            ports=self.ports,
            sockets=self.sockets,
        )

    def hide(self, text: str) -> str:
        """Shows `<$NAME>` for each granted value, also for the part of one that is left where text was cut."""
        if not self._masks:
            return text
        whole = "|".join(map(_pattern, sorted(self._masks, key=len, reverse=True)))
        pieces = _CUT.split(re.sub(whole, lambda found: self._masks[found[0]], text))
        for index in range(0, len(pieces) - 1, 2):
            for value, mask in self._masks.items():
                lengths = range(len(value), _SHORTEST_PART - 1, -1)
                if start := next((n for n in lengths if pieces[index].endswith(value[:n])), 0):
                    pieces[index] = pieces[index][:-start] + mask
                if end := next((n for n in lengths if pieces[index + 2].startswith(value[-n:])), 0):
                    pieces[index + 2] = mask + pieces[index + 2][end:]
        return "".join(pieces)

    @cached_property
    def _masks(self) -> dict[str, str]:
        """Maps each granted value, and each password within one, to what is shown in its place."""
        found = {}
        for name, value in self.variables.items():
            passwords = [form for part in _PASSWORD.findall(value) for form in (part, unquote(part))]
            is_secret = _SECRET_NAME.search(name) and len(value) > 3
            if is_secret or not _COMMON.fullmatch(value):
                for form in (value, repr(value)[1:-1], quote(value, safe=""), *passwords):
                    found[form] = f"<${name}>"
        return found


@dataclass(frozen=True)
class Permissions:
    """Says what one author's code is given in a project, whatever its language."""

    root: Path
    settings: Settings
    author: Author

    @cached_property
    def grants(self) -> Grants:
        """Raises RunError for a grant that is wrong."""
        with starting():
            grants = Grants.of(self.settings, self.root)
        if self.author == "project":
            return grants
        is_trusted = self.author == "prover" and self.settings.proof_grants
        kept = grants if is_trusted else Grants()
        return replace(kept, env_file=None, paths=grants.paths, hides_credentials=True)

    @cached_property
    def stamp(self) -> str:
        """It changes with all that a run is given, besides the project's files and its toolchain."""
        settings, grants = self.settings, self.grants
        given = (_passed_on(), sorted(grants.variables.items()), grants, grants.programs)
        limits = (settings.sandbox, settings.run_timeout, settings.run_memory, settings.test_command)
        return digest(repr((given, limits, self.author != "project" and (self.author, settings.exclude))))

    def environment(self, *programs: Path | str) -> dict[str, str]:
        """Ours holds keys, so it is not passed on, with a sandbox or without. `programs` go first on the PATH."""
        path = SYSTEM_PATH if self.settings.sandbox else os.environ.get("PATH", "")
        return {**_passed_on(), **_USUAL, "PATH": os.pathsep.join([*map(str, filter(None, programs)), path])}

    def hide(self, text: str, *maskers: Masker) -> str:
        """A credential in what a run prints may come from a grant, from a file that it used, or from nowhere."""
        text = self.grants.hide(text)
        for masker in maskers:
            text = masker.hide(text)
        return Masker(text).hide(text)

    @cached_property
    def env_files(self) -> dict[str, str]:
        """Maps each name in the project's env files to its file. No value is kept."""
        found: dict[str, str] = {}
        above = [path for folder in up_to_repository(self.root) for path in sorted(folder.glob(".env*"))]
        below = [path for depth in ("*", "*/*") for path in sorted(self.root.glob(f"{depth}/.env"))]
        for path in [*above, *below]:
            if not path.name.endswith(("example", "sample", "template", "dist")):
                with contextlib.suppress(SandboxError, ValueError):
                    found = dict.fromkeys(read_env_file(path, {}), os.path.relpath(path)) | found
        return found

    def withholds(self, name: str) -> bool:
        """Returns True for a variable that the user's own run has and ours lacks, unless any shell has it."""
        is_theirs = name in self.env_files or (name in os.environ and not _OF_ANY_SHELL.fullmatch(name))
        return is_theirs and name not in self.grants.variables and name not in _passed_on()

    def how_to_grant(self, name: str) -> str:
        """It completes "it needs ..."."""
        cure = f"grant it with `--run-variables {name}`"
        if name in self.env_files and name not in os.environ:
            cure = f"grant the file that sets it with `--run-env-file {self.env_files[name]}`"
        return f"the environment variable {name}; {cure}"


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Raises RunError for whatever keeps a run from starting."""
    try:
        yield
    except (SandboxError, ToolError, OSError) as error:
        raise RunError(f"no code was run: {error}") from None


def _passed_on() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}


def _pattern(value: str) -> str:
    """A short word is not masked inside a longer one: `la<$KEY>` would spell it out."""
    return rf"(?<![A-Za-z_]){value}(?![A-Za-z_])" if re.fullmatch("[a-z]{1,7}", value) else re.escape(value)


def read_env_file(path: Path, known: Mapping[str, str]) -> dict[str, str]:
    """`${NAME}` is taken from the file and from `known`, so that the file cannot help itself to other variables."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise SandboxError(f"`run-env-file` names {path}, which is not a file of at most 1 MB")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise SandboxError(f"`run-env-file` names {path}, which cannot be read: {reason}") from None
    found: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        if binding.error or "\0" in written:
            line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
            raise SandboxError(f"line {line} of {path} (`run-env-file`) is not NAME=value")
        if binding.key and binding.value is not None:
            parts = parse_variables(binding.value)
            found[binding.key] = "".join(part.resolve({**found, **known}) for part in parts)
    return found


def _credentials(folder: Path) -> Iterator[Path]:
    """Toolchains keep them near their top."""
    for parent, folders, names in os.walk(folder):
        yield from filter(_is_a_credential, (Path(parent, name) for name in (*folders, *names)))
        if len(Path(parent).relative_to(folder).parts) >= _DEEPEST:
            folders.clear()


def _path(root: Path, name: str) -> Path:
    return Path(os.path.abspath(root / os.path.expanduser(name)))


def allowed_above(root: Path, settings: Settings) -> list[Path]:
    """Lists the folders above a project where code may run. Permission for one member is none for the others."""
    allowed = [Path(os.path.realpath(os.path.expanduser(name))) for name in settings.run_folders]
    own = [each for each in allowed if root.is_relative_to(each)]
    above = (folder for folder in up_to_repository(root)[1:] if not holds_home(folder))
    return [folder for folder in above if not own or any(map(folder.is_relative_to, own))]


def _is_a_credential(path: Path) -> bool:
    """A build tool does not start without its `settings.xml`, so one with no login in it stays."""
    with contextlib.suppress(OSError):
        if path.name == "settings.xml" and path.is_file():
            return bool(_LOGIN.search(re.sub(rb"(?s)<!--.*?-->", b"", path.read_bytes())))
    return holds_credentials(path) or _OF_A_TOOLCHAIN.fullmatch(path.name) is not None
