"""Go's packages, and which import which. A suite is a package's folder, with a slash at its end."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from reflect_lsp.languages.running.layout import ALL_UNDER, Layout, folders_above

TESTS = "_test.go"

_PACKAGE = "package "
"""Before a folder's name: its files without their tests."""
_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DECLARATIONS = re.compile(rb"(?m)^(?:func|type|var|const)\b")
_IMPORT = re.compile(rb'(?:([\w.]+)[ \t]+)?["`]([^"`\n]+)["`]')
_MODULE = re.compile(rb'(?m)^\W*module\s+"?([^\s"]+)')
_STARTS_GO = re.compile(rb'Command(?:Context)?\((?:\w+, )?"go"')
_HELPER = re.compile(rb"(?ms)^func TestMain\(|\A(?!.*^func Test)")
_PASSED_OVER = re.compile(r"(^|/)(vendor|testdata|[._][^/]*)/")


def header_of(text: bytes) -> bytes:
    """The package clause and the imports, without comments."""
    return _DECLARATIONS.split(_COMMENT.sub(rb"\1", text), 1)[0]


def imports_of(text: bytes) -> list[tuple[str, str]]:
    """Each with the name that it is given, or an empty one."""
    found = _IMPORT.findall(re.sub(rb"\bimport\b", b";", header_of(text)))
    return [(name.decode(), path.decode(errors="replace")) for name, path in found]


def suite_of(name: str) -> str:
    return f"{os.path.dirname(name) or '.'}/"


def folder_of(suite: str) -> str:
    return "" if suite == "./" else suite.removesuffix("/")


class Packages(Layout):
    suffixes = (".go",)
    reads_source = re.compile(rb'"go/(?:parser|build)"|/go/packages"|\.go"')

    @cached_property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(map(suite_of, self.test_sources)))

    @cached_property
    def test_sources(self) -> list[str]:
        return [name for name in self.source_files if name.endswith(TESTS) and not _PASSED_OVER.search(name)]

    def support_of(self, test_file: str) -> list[str]:
        """Those of its package that set its tests up, or that hold only helpers."""
        others = (name for name in self.files_in(os.path.dirname(test_file)) if name != test_file)
        return [name for name in filter(self.is_test, others) if _HELPER.search(self.sources.read(name))]

    def is_test(self, name: str) -> bool:
        return name.endswith(TESTS)

    def needs(self, node: str) -> Iterable[str]:
        if node.endswith("/"):
            return self.files_in(folder_of(node))
        if not node.endswith(self.suffixes) or not self.sources.is_file(node):
            return [name for name in self.files_in(node.removeprefix(_PACKAGE)) if not self.is_test(name)]
        text = self.sources.read(node)
        folders = (self._folder_of(path) for _, path in imports_of(text))
        used = [_PACKAGE + folder for folder in (os.path.dirname(node), *folders) if folder is not None]
        if self.is_test(node) and _STARTS_GO.search(text):
            used.append(ALL_UNDER + (self.nearest(node, "go.mod") or ""))
        return used

    def installed(self, suite: str) -> str:
        """go.sum decides what the module cache gives, and is among the project's files unless git ignores it."""
        files = sorted(filter(self.sources.is_file, self.equipment(suite)))
        return " ".join(map(self.sources.digest, files))

    def equipment(self, name: str) -> Iterator[str]:
        for folder in {*folders_above(name.removeprefix("./")), *self.modules.values()}:
            for file in ("go.mod", "go.sum", "go.work", "go.work.sum", "vendor"):
                if file in self.sources.children(folder):
                    yield os.path.join(folder, file)

    def files_in(self, folder: str) -> list[str]:
        """With generated ones that git ignores."""
        names = (name for name in self.sources.children(folder) if name.endswith(".go"))
        return sorted(os.path.join(folder, name) for name in names if not name.startswith(("_", ".")))

    def nearest(self, name: str, file: str) -> str | None:
        """The folder that has such a file, from a file or a suite upwards."""
        folders = folders_above(name.removeprefix("./"))
        return next((folder for folder in folders if file in self.sources.children(folder)), None)

    def _folder_of(self, path: str) -> str | None:
        """None for a package that is not the project's."""
        for module, folder in self.modules.items():
            if f"{path}/".startswith(f"{module}/"):
                return f"{folder}{path.removeprefix(module)}".lstrip("/")
        return None

    @cached_property
    def modules(self) -> dict[str, str]:
        """Each module's folder, the longest name first."""
        files = (
            n for n in self.sources.listed if os.path.basename(n) == "go.mod" and not _PASSED_OVER.search(n)
        )
        found = ((_MODULE.search(self.sources.read(name)), name) for name in sorted(files, reverse=True))
        modules = {
            module[1].decode(errors="replace"): os.path.dirname(name) for module, name in found if module
        }
        return dict(sorted(modules.items(), key=lambda pair: -len(pair[0])))
