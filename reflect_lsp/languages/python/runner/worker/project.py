"""The project as the worker sees it: which files are its own, the text laid over them, and its module."""

from __future__ import annotations
import __future__

import gc
import importlib
import importlib.util
import inspect
import io
import linecache
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_INSTALLED = re.compile(r"(^|/)(site|dist)-packages/")
# Hooks run in the middle of a test, which may have mocked any of these.
_PATHS = (os.path.normpath if os.name == "posix" else os.path.abspath, os.getcwd)
_STDLIB = os.path.join(os.path.dirname(os.__file__), "")


def absolute(name: str) -> str:
    normalized, working_folder = _PATHS
    return normalized(name if name[:1] == "/" or os.name != "posix" else f"{working_folder()}/{name}")


def _redirect_editables(moves: list[list[str]]) -> None:
    """Makes editable installs lead to where the code runs from: a checkout of another version, or a copy."""

    def redirected(path: str) -> str:
        if not os.path.join(path, "").startswith((os.path.join(sys.prefix, ""), _STDLIB)):
            for old, new in moves:
                if os.path.join(path, "").startswith(os.path.join(old, "")):
                    return new + path[len(old) :]
        return path

    sys.path[:] = map(redirected, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: redirected(path) for package, path in mapping.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(redirected, paths)


class ProjectView:
    def __init__(self, opening: dict[str, Any]) -> None:
        self.root: str = opening["root"]
        self.target: str = opening["module"]
        self.sandboxed: bool = opening["sandboxed"]
        self.tests = frozenset(opening["tests"])
        self.overlays: dict[str, str] = opening["overlays"]
        self.hidden = tuple(os.path.join(path, "") for path in opening["hidden"])
        """Absent here, as from a fresh clone."""
        self.guarded = tuple(os.path.join(path, "") for path in opening["guarded"])
        """Where those lie for the user, when no sandbox hides them."""
        self.module: ModuleType | None = None
        self.suite: dict[str, Any] = opening["suite"]
        self.has_own_ports: bool = opening["has_own_ports"]
        self.intercepts_calls: bool = opening["intercepts_calls"]
        self.ports: list[int] = opening["ports"]
        self.sockets: list[str] = opening["sockets"]
        self.shown: list[str] = opening["shown"]
        self._editables: list[str] = opening["editables"]
        self._moved: list[list[str]] = opening["moved"]
        self._inside = os.path.join(self.root, "")
        self._relative: dict[str, str | None] = {}
        self._functions: dict[int, list[FunctionType]] | None = None

    def relative(self, filename: str) -> str | None:
        """The path from the root for a file of the project's own, else None."""
        if filename not in self._relative:
            path, inside = absolute(filename), self._inside
            own = path[len(inside) :].replace(os.sep, "/") if path.startswith(inside) else None
            foreign = own is None or filename.startswith("<") or _INSTALLED.search(own)
            self._relative[filename] = None if foreign or path.startswith(_STDLIB) else own
        return self._relative[filename]

    def is_product(self, filename: str) -> bool:
        """True for the project's code other than its tests."""
        path = self.relative(filename)
        # Under Django's runner, every test is one long call of `manage.py`.
        if self.suite["runner"] == "django" and path == self.suite["manage"]:
            return False
        return path is not None and path not in self.tests and not f"/{path}".endswith("/conftest.py")

    def owns_module(self, name: str) -> bool:
        top = sys.modules.get(name.partition(".")[0])
        return bool(self.relative(getattr(top, "__file__", None) or "<none>"))

    def dotted_name(self, path: str) -> str:
        """The name that imports a file. Its folder is put on the path if need be."""
        filename = os.path.join(self.root, *path.split("/"))
        base, name = self._import_name(filename)
        # A folder without `__init__.py` is still imported from the nearest one that is on the path.
        known = [folder for folder in sys.path if base.startswith(os.path.join(folder, "")) and folder]
        if base not in sys.path and known and self.suite["runner"] == "django":
            return os.path.relpath(filename, max(known, key=len))[: -len(".py")].replace(os.sep, ".")
        if base not in sys.path:
            sys.path.insert(0, base)
        return name

    def overlay(self, filename: object) -> str | None:
        return self.overlays.get(self.relative(str(filename)) or "")

    def lay(self, files: dict[str, str | None]) -> None:
        """Writes files into this worker's own copy of the project, and through no link. None takes one out."""
        for path, text in files.items():
            filename = os.path.join(self.root, path)
            if not os.path.join(os.path.realpath(os.path.dirname(filename)), "").startswith(self._inside):
                continue
            if os.path.lexists(filename):
                os.remove(filename)
            if text is not None:
                os.makedirs(os.path.dirname(filename), exist_ok=True)
                with open(filename, "wb") as file:
                    file.write(text.encode("latin-1"))

    def install(self) -> None:
        """Puts the project on the path ahead of any installed copy, and its unsaved text over the files."""
        start = os.path.normpath(os.path.join(self.root, self.suite["folder"]))
        os.chdir(start)
        os.environ["PWD"] = start
        managed = os.path.dirname(os.path.join(self.root, self.suite["manage"]))
        near = (os.path.join(start, "src"), start, os.path.join(self.root, "src"), self.root, managed)
        folders = [path for path in dict.fromkeys(near) if os.path.isdir(path)]
        # Python leaves out an editable install that is not there, and the sandbox hides the work tree.
        sys.path += [path for path in self._editables if path not in sys.path]
        before = list(sys.path)
        _redirect_editables(self._moved)
        redirected = [path for path in sys.path if path not in before]
        sys.path[:0] = folders
        given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, *redirected, *given]))
        get_code = SourceFileLoader.get_code

        def overlaid_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            data = self.overlay(loader.path)
            if data is None:
                return get_code(loader, name)
            return compile(data, loader.path, "exec", dont_inherit=True)

        setattr(SourceFileLoader, "get_code", overlaid_code)  # noqa: B010
        for path, data in self.overlays.items():
            filename = os.path.join(self.root, path)
            lines = io.StringIO(data, newline=None).readlines()
            linecache.cache[filename] = (len(data), None, lines, filename)

    def loaded_files(self) -> set[str]:
        return {path for path, _ in self._loaded()}

    def import_target(self) -> None:
        """Takes the module that the tests have imported, or imports it under its proper name."""
        self.module = next((module for path, module in self._loaded() if path == self.target), None)
        if self.module is not None:
            return
        filename = os.path.join(self.root, *self.target.split("/"))
        base, name = self._import_name(filename)
        if base not in sys.path:
            sys.path.insert(0, base)
        package = name.rpartition(".")[0]
        if package:
            importlib.import_module(package)
        self.module = next((module for path, module in self._loaded() if path == self.target), None)
        if self.module is None:
            name = name + "_under_review" if name in sys.modules else name
            spec = importlib.util.spec_from_file_location(
                name, filename, loader=SourceFileLoader(name, filename)
            )
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            self.module = module

    def index_functions(self) -> dict[int, list[FunctionType]]:
        """The module's live functions by first line, however deep decorators have buried them."""
        if self._functions is None:
            self._functions = {}
            # What is frozen is not listed.
            gc.unfreeze()
            for found in gc.get_objects():
                if type(found) is FunctionType and self.relative(found.__code__.co_filename) == self.target:
                    self._functions.setdefault(found.__code__.co_firstlineno, []).append(found)
            gc.freeze()
        return self._functions

    def swap(self, patch: dict[str, Any]) -> None:
        """Gives one function a new body. Raises SyntaxError or ValueError for one that does not fit."""
        line = patch["function_line"]
        functions = [f for f in self.index_functions().get(line, []) if is_function(f.__code__)]
        if not functions:
            raise ValueError("the function is not loaded")
        old = functions[0].__code__
        source = "\n" * (patch["source_line"] - 1) + patch["source"] + "\n"
        codes = [compile(source, old.co_filename, "exec", old.co_flags & _FUTURE_FLAGS, dont_inherit=True)]
        while codes:
            code = codes.pop()
            codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))
            if (code.co_name, code.co_firstlineno) == (old.co_name, line):
                for function in functions:
                    function.__code__ = code
                self._swap_inner(old, code)
                return
        raise ValueError("the patch does not hold the function")

    def _swap_inner(self, old: CodeType, new: CodeType) -> None:
        """The closures that it made on import, as a decorator does, are alive and keep their old bodies."""
        before, after = ([c for c in code.co_consts if isinstance(c, CodeType)] for code in (old, new))
        for was, now in zip(before, after):  # noqa: B905
            if (was.co_name, was.co_freevars) == (now.co_name, now.co_freevars):
                for function in self.index_functions().get(was.co_firstlineno, []):
                    if function.__code__ is was:
                        function.__code__ = now
                self._swap_inner(was, now)

    def _loaded(self) -> list[tuple[str, ModuleType]]:
        found = []
        for module in list(sys.modules.values()):
            # Asking a lazy module for an attribute would import it.
            is_module = issubclass(type(module), ModuleType)
            filename = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
            path = self.relative(filename) if isinstance(filename, str) else None
            if path:
                found.append((path, module))
        return found

    def _import_name(self, filename: str) -> tuple[str, str]:
        """The folder to import from, and the dotted name."""
        base = os.path.dirname(filename)
        folder = base
        while folder.startswith(self.root) and folder != os.path.dirname(folder):
            # Django imports from the folder of `manage.py`, whatever else lies there.
            if "DJANGO_SETTINGS_MODULE" in "".join(linecache.getlines(os.path.join(folder, "manage.py"))):
                break
            if os.path.isfile(os.path.join(folder, "__init__.py")):
                base = os.path.dirname(folder)
            folder = os.path.dirname(folder)
        if base == os.path.dirname(filename) and re.search(
            r"(?m)^\s*from \.", "".join(linecache.getlines(filename))
        ):
            # A namespace package has no `__init__.py` to mark its top.
            base = os.path.join(self.root, "src") if self.target.startswith("src/") else self.root
        parts = os.path.splitext(os.path.relpath(filename, base))[0].split(os.sep)
        return base, ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def is_function(code: CodeType) -> bool:
    """One that a `def` made. From Python 3.14 on, its annotations are a function too, on the same line."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and not code.co_name.startswith(("<", "__annotate__"))
