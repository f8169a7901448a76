"""The project as the worker sees it: which files are its own, how they are imported, and the module under review."""

from __future__ import annotations
import __future__

import functools
import gc
import importlib
import importlib.util
import inspect
import io
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

INSTALLED = re.compile(r"(^|/)(site|dist)-packages/")
# Hooks run in the middle of a test, which may have mocked any of these.
_PATHS = (os.path.normpath if os.name == "posix" else os.path.abspath, os.getcwd)
_STDLIB = os.path.dirname(os.__file__)


def absolute(name: str) -> str:
    normalized, working_folder = _PATHS
    return normalized(name if name[:1] == "/" or os.name != "posix" else f"{working_folder()}/{name}")


def lies_in(path: str, *folders: str) -> bool:
    return (path + os.sep).startswith(tuple(folder.rstrip(os.sep) + os.sep for folder in folders))


class ProjectView:
    def __init__(self, opening: dict[str, Any]) -> None:
        """`opening` is the first request, which `Launch.opening` describes."""
        self.opening = opening
        self.root: str = opening["root"]
        self.target: str = opening["module"]
        self.suite: dict[str, Any] = opening["suite"]
        self.tests = frozenset(opening["tests"])
        self.module: ModuleType | None = None

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def relative(self, filename: str) -> str | None:
        """Returns the path from the root for a file of the project's own, and None for any other."""
        path = absolute(filename)
        own = path[len(self.root) + 1 :].replace(os.sep, "/")
        is_foreign = filename.startswith("<") or INSTALLED.search(own) or lies_in(path, _STDLIB)
        return own if own and lies_in(path, self.root) and not is_foreign else None

    def is_product(self, filename: str) -> bool:
        """The product is the project's code other than its tests."""
        path = self.relative(filename)
        # Under Django's runner, every test is one long call of `manage.py`.
        if self.suite["runner"] == "django" and path == self.suite["manage"]:
            return False
        return path is not None and path not in self.tests and not f"/{path}".endswith("/conftest.py")

    def own_frames(self, frames: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        """Returns the project's frames. Of a deep recursion, it keeps both ends."""
        own = [(path, line) for name, line in frames if (path := self.relative(name))]
        return own if len(own) <= 30 else own[:10] + own[-20:]

    def path_of(self, module: object) -> str | None:
        return self.relative(getattr(module, "__file__", None) or "<none>")

    def owns_module(self, name: str) -> bool:
        return bool(self.path_of(sys.modules.get(name.partition(".")[0])))

    def overlay(self, filename: object) -> str | None:
        """Returns the unsaved text that stands in for a module."""
        overlays: dict[str, str] = self.opening["overlays"]
        return overlays.get(self.relative(str(filename)) or "")

    def install(self) -> None:
        """Makes this version of the project the one that is imported, ahead of any installed copy."""
        self._write_files()
        start = os.path.normpath(os.path.join(self.root, self.suite["folder"]))
        os.chdir(start)
        os.environ["PWD"] = start
        managed = os.path.dirname(os.path.join(self.root, self.suite["manage"]))
        near = (os.path.join(start, "src"), start, os.path.join(self.root, "src"), self.root, managed)
        folders = [path for path in dict.fromkeys(near) if os.path.isdir(path)]
        given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, *self._move_editables(), *given]))
        sys.path[:0] = folders
        get_code = SourceFileLoader.get_code

        def overlaid_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            text = self.overlay(loader.path)
            if text is None:
                return get_code(loader, name)
            return compile(text, loader.path, "exec", dont_inherit=True)

        setattr(SourceFileLoader, "get_code", overlaid_code)  # noqa: B010
        for path, text in self.opening["overlays"].items():
            filename = os.path.join(self.root, path)
            lines = io.StringIO(text, newline=None).readlines()
            linecache.cache[filename] = (len(text), None, lines, filename)

    def _write_files(self) -> None:
        """Writes into this worker's own copy of the project, and through no link. None removes a file."""
        for path, text in self.opening["written"].items():
            filename = os.path.join(self.root, path)
            if not lies_in(os.path.realpath(os.path.dirname(filename)), self.root):
                continue
            if os.path.lexists(filename):
                os.remove(filename)
            if text is not None:
                os.makedirs(os.path.dirname(filename), exist_ok=True)
                with open(filename, "wb") as file:
                    file.write(text.encode("latin-1"))

    def _move_editables(self) -> list[str]:
        """Points editable installs at the checkout or copy that runs. Returns the new entries of `sys.path`."""

        def moved(path: str) -> str:
            moves = () if lies_in(path, sys.prefix, _STDLIB) else self.opening["moved"]
            return next((new + path[len(old) :] for old, new in moves if lies_in(path, old)), path)

        # Python leaves out an editable install that is not there, and the sandbox hides the work tree.
        before = list(sys.path)
        sys.path[:] = map(moved, dict.fromkeys([*before, *self.opening["editables"]]))
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):
                mapping = getattr(module, "MAPPING", {})
                mapping.update({package: moved(path) for package, path in mapping.items()})
                for paths in getattr(module, "NAMESPACES", {}).values():
                    paths[:] = map(moved, paths)
        return [path for path in sys.path if path not in before]

    def loaded_modules(self) -> dict[str, ModuleType]:
        """Returns the project's own, by path."""
        found: dict[str, ModuleType] = {}
        for module in list(sys.modules.values()):
            # Asking a lazy module for an attribute would import it.
            is_module = issubclass(type(module), ModuleType)
            filename = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
            if isinstance(filename, str) and (path := self.relative(filename)):
                found.setdefault(path, module)
        return found

    def import_target(self) -> None:
        """Takes the module that the tests or its package have imported, or imports it under its proper name."""
        if self.target not in self.loaded_modules():
            name = self.module_name(self.target)
            if "." in name:
                importlib.import_module(name.rpartition(".")[0])
        self.module = self.loaded_modules().get(self.target)
        if self.module is None:
            name = name + "_under_review" if name in sys.modules else name
            loader = SourceFileLoader(name, os.path.join(self.root, *self.target.split("/")))
            spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            self.module = module

    def module_name(self, path: str) -> str:
        """Returns the name that imports a file, and puts the folder that it is imported from on the path."""
        filename = os.path.join(self.root, *path.split("/"))
        base = folder = os.path.dirname(filename)
        # Django imports from the folder of `manage.py`, whatever else lies there.
        while lies_in(folder, self.root) and "DJANGO_SETTINGS_MODULE" not in _text(folder, "manage.py"):
            is_package = os.path.isfile(os.path.join(folder, "__init__.py"))
            folder = os.path.dirname(folder)
            base = folder if is_package else base
        if base == os.path.dirname(filename) and re.search(r"(?m)^\s*from \.", _text(filename)):
            # A namespace package has no `__init__.py` to mark its top.
            base = os.path.join(self.root, "src") if path.startswith("src/") else self.root
        if self.suite["runner"] == "django":
            base = max((each for each in sys.path if each and lies_in(base, each)), key=len, default=base)
        if base not in sys.path:
            sys.path.insert(0, base)
        parts = os.path.splitext(os.path.relpath(filename, base))[0].split(os.sep)
        return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)

    @functools.cached_property
    def live_functions(self) -> dict[int, list[FunctionType]]:
        """It holds the module's functions by first line, however deep decorators have buried them."""
        functions: dict[int, list[FunctionType]] = {}
        # `gc` does not list what is frozen.
        gc.unfreeze()
        for found in gc.get_objects():
            if type(found) is FunctionType and self.relative(found.__code__.co_filename) == self.target:
                functions.setdefault(found.__code__.co_firstlineno, []).append(found)
        gc.freeze()
        return functions

    def swap_body(self, source: str, line: int) -> None:
        """Gives the function on a line the body that it has in `source`. Raises SyntaxError and ValueError."""
        for old in {f.__code__ for f in self.live_functions.get(line, []) if is_function(f.__code__)}:
            flags = old.co_flags & __future__.annotations.compiler_flag
            for new in _codes_in(compile(source, old.co_filename, "exec", flags, dont_inherit=True)):
                if (new.co_name, new.co_firstlineno) == (old.co_name, line):
                    self._swap_code(old, new)
                    return
        raise ValueError("the function is not loaded")

    def _swap_code(self, old: CodeType, new: CodeType) -> None:
        """The closures that the function made on import, as a decorator does, get their new bodies too."""
        for function in self.live_functions.get(old.co_firstlineno, []):
            if function.__code__ == old:
                function.__code__ = new
        before, after = ([c for c in code.co_consts if isinstance(c, CodeType)] for code in (old, new))
        for was, now in zip(before, after):  # noqa: B905
            if (was.co_name, was.co_freevars) == (now.co_name, now.co_freevars):
                self._swap_code(was, now)


def is_function(code: CodeType) -> bool:
    """Says whether a `def` made it. From Python 3.14 on, its annotations are a function too, on the same line."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and not code.co_name.startswith(("<", "__annotate__"))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes_in(inner)


def _text(*path: str) -> str:
    return "".join(linecache.getlines(os.path.join(*path)))
