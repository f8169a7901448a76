"""Measures speed with a model on, as ratios from one run. The model is scripted and answers at once.

python -m tests.benchmarks.with_model [NAME...] [MONOREPO]

MONOREPO is the path of a TypeScript repository whose last commit is reviewed. Without it, one is generated.
"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.corpus import add_a_line, committed
from tests.benchmarks.speed import REFLECT, STATUS, report, run, settled
from tests.support.model import ScriptedModel
from tests.support.projects import Folder
from tests.support.wire import Wire

TOOLS = Path(__file__).parents[2] / ".tools/node/node_modules/.bin"
FIRST_REQUEST = "<= 0.1, or 2 s"
PACKAGES, MODULES = 35, 100


class Timing(NamedTuple):
    first_request: float | None
    """The model was first asked after this many seconds."""
    whole: float


class TimedModel(ScriptedModel):
    def __init__(self):
        super().__init__()
        self._asked_at = []
        self.on("critique", lambda _: self._asked_at.append(time.perf_counter()) or {"findings": []})

    def time(self, work):
        self._asked_at.clear()
        began = time.perf_counter()
        # A work that starts a resident server returns the time at which it was ready.
        began = work() or began
        return Timing(self._asked_at[0] - began if self._asked_at else None, time.perf_counter() - began)


def by_command(folder, base="HEAD"):
    run(folder, REFLECT, "review", "--diff", base)


def by_library(folder):
    run(
        folder,
        sys.executable,
        "-c",
        "import reflect_lsp; assert not reflect_lsp.review(diff='HEAD').failures",
    )


def by_mcp(folder):
    import anyio
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def call():
        server = StdioServerParameters(command=REFLECT, args=["mcp"], env=dict(os.environ), cwd=folder.root)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            ready = time.perf_counter()
            assert not (await session.call_tool("review", {"diff": "HEAD"})).is_error
        return ready

    return anyio.run(call)


def first_and_rerun(folder, model, review=by_command):
    with tempfile.TemporaryDirectory() as home:
        os.environ["REFLECT_HOME"] = home
        first, rerun = (model.time(lambda: review(folder)) for _ in range(2))
    assert first.first_request and not rerun.first_request, (first, rerun)
    return first, rerun


def many_files(scratch, model):
    folder, _ = committed("django", scratch)
    runs = [(200, "the command", by_command), (20, "the command", by_command)]
    for count, name, review in (*runs, (20, "the library", by_library), (20, "MCP", by_mcp)):
        folder.git("checkout", "--", ".")
        add_a_line(folder, count)
        first, rerun = first_and_rerun(folder, model, review)
        report(f"{count} Django files, {name}: first request / all", *first, FIRST_REQUEST, "s", 1)
        report("A rerun with all cached / that run", rerun.whole, first.whole, "<= 0.2", "s", 1)


def save(scratch, model):
    """Edits a large module of Django's, whose methods have common names."""
    folder, _ = committed("django", scratch)
    path = folder.root / "django/db/models/query.py"
    original = path.read_text()

    def open_and_save(options):
        """Returns the seconds to the settled status after opening it, and after a typical save."""
        path.write_text(original)
        lines = original.split("\n")
        row = lines.index("        return len(self._result_cache)")
        with Wire(["env", "REFLECT_MODEL=", REFLECT, "serve"], folder.root) as server:
            server.initialize(options)

            def opened():
                server.open(path)
                settled(server)

            def saved():
                server.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})
                assert settled(server)["state"] != "failed"

            opening, saves = model.time(opened), []
            for number in range(8):
                lines[row] += f" + {number}"
                server.replace_line(path, row, lines[row])
                path.write_text("\n".join(lines))
                saves.append(model.time(saved))
        assert all(bool(one.first_request) == ("model" in options) for one in saves)
        # The first save asks about the whole file.
        return opening.whole, statistics.median(one.whole for one in saves[1:])

    with_model = open_and_save(STATUS | {"model": "m", "baseUrl": model.url, "saveTokens": 10**6})
    opens, saves = zip(with_model, open_and_save(STATUS), strict=True)
    report("Opening Django's query.py with a model / without", *opens, "")
    report("Saving one edit in it with a model / without", *saves, "<= 2")


def typescript_module(package, number):
    """It calls the module before it, and the module of its number in an earlier package."""
    name, parent = f"{package}x{number}", package // 2
    imports, calls = [], []
    if number:
        imports.append(f'import {{ total{package}x{number - 1} }} from "./m{number - 1}";\n')
        calls.append(f" + total{package}x{number - 1}(items)")
    if package:
        imports.append(f'import {{ total{parent}x{number} }} from "@shop/p{parent}";\n')
        calls.append(f" + total{parent}x{number}(items)")
    methods = "".join(
        f"  step{n}(limit: number): number[] {{\n    const kept = this.items.filter((item) => item < limit);\n"
        f"    return kept.map((item) => item + {n});\n  }}\n\n"
        for n in range(10)
    )
    return (
        f"{''.join(imports)}\nexport class Cart{name} {{\n  items: number[] = [];\n\n{methods}}}\n\n"
        f"export function total{name}(items: number[]): number {{\n"
        f"  return items.length{''.join(calls)};\n}}\n"
    )


def generated_monorepo(scratch):
    folder = Folder(scratch)
    folder.write(".gitignore", "node_modules\n")
    folder.write("package.json", json.dumps({"private": True, "workspaces": ["packages/*"]}))
    options = {"strict": True, "target": "es2022", "module": "esnext", "moduleResolution": "bundler"}
    (folder.root / "node_modules/@shop").mkdir(parents=True)
    for package in range(PACKAGES):
        top = f"packages/p{package}"
        manifest = {"name": f"@shop/p{package}", "types": "src/index.ts"}
        manifest["dependencies"] = {f"@shop/p{package // 2}": "*"} if package else {}
        folder.write(f"{top}/package.json", json.dumps(manifest))
        folder.write(f"{top}/tsconfig.json", json.dumps({"compilerOptions": options, "include": ["src"]}))
        folder.write(f"{top}/src/index.ts", "".join(f'export * from "./m{n}";\n' for n in range(MODULES)))
        for number in range(MODULES):
            folder.write(f"{top}/src/m{number}.ts", typescript_module(package, number))
        (folder.root / f"node_modules/@shop/p{package}").symlink_to(folder.root / top)
    folder.commit()
    name = "packages/p1/src/m50.ts"
    folder.write(name, folder.read(name).replace("items.length", "items.length - 1"))
    return folder


def monorepo(scratch, model):
    given = next((Path(word).resolve() for word in sys.argv[1:] if os.sep in word), None)
    folder, base = (Folder(given), "HEAD~1") if given else (generated_monorepo(scratch), "HEAD")
    first = model.time(lambda: by_command(folder, base))
    assert "Neighbour " in model.requests[0].user, "tsc resolved nothing; `make test-real` installs it"
    report("A change in a TypeScript monorepo: first request / all", *first, FIRST_REQUEST, "s", 1)


def main():
    os.environ["PATH"] += f"{os.pathsep}{TOOLS}"
    names = [word for word in sys.argv[1:] if os.sep not in word]
    print(f"{'':<58}{'ours':>9}{'theirs':>9}    {'ratio':>7}  target")
    for benchmark in (many_files, save, monorepo):
        if benchmark.__name__ in names or not names:
            with (
                tempfile.TemporaryDirectory() as scratch,
                tempfile.TemporaryDirectory() as home,
                contextlib.closing(TimedModel()) as model,
            ):
                os.environ.update(model.environment, REFLECT_HOME=home, REFLECT_PROVIDER="openai")
                benchmark(Path(scratch).resolve(), model)


if __name__ == "__main__":
    main()
