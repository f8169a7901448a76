"""Reading what the test tools print, and the code that is made of a model's."""

import json

import pytest

from reflect_lsp.languages.go.runner import GoOutput, build_failure, witness_file
from reflect_lsp.languages.typescript.runner.events import Events, with_script

TABLE_AND_PANIC = """\
§=== RUN   TestTable
§=== RUN   TestTable/one
panic: only printed
no newline§--- PASS: TestTable/one (0.00s)
§=== NAME  TestTable
§=== RUN   TestTable/two_b
    g_test.go:12: note
    g_test.go:13: got 1
        want 2
§--- FAIL: TestTable/two_b (0.00s)
§=== RUN   TestTable/skip
§--- SKIP: TestTable/skip (0.00s)
§--- FAIL: TestTable (0.00s)
§=== RUN   TestPanic
§=== RUN   TestPanic/nil
§--- FAIL: TestPanic/nil (0.00s)
§--- FAIL: TestPanic (0.00s)
panic: assignment to entry in nil map [recovered, repanicked]

goroutine 21 [running]:
testing.tRunner.func1()
\t/usr/go/src/testing/testing.go:1977 +0x349
ex.com/g.Put(...)
\t/copy/pkg/g.go:3
ex.com/g.TestPanic.func2(0x22084b06a908?)
\t/copy/pkg/g_test.go:17 +0x28
"""


def name_of(path):
    return path.removeprefix("/copy/") if path.startswith("/copy/") or not path.startswith("/") else ""


def told(outcomes):
    return [(o.name, o.status, o.detail, o.frames) for o in outcomes]


def of_go(text, code):
    output = GoOutput("pkg/", "pkg", name_of)
    for line in text.replace("§", "\x16").splitlines():
        output.on_line(line)
    return told(output.reports(code, 60))


def test_go_s_subtests_and_panics():
    assert of_go(TABLE_AND_PANIC, 2) == [
        ("TestTable/one", "passed", "", ()),
        ("TestTable/two_b", "failed", "note; got 1 want 2", (("pkg/g_test.go", 12),)),
        ("TestTable/skip", "skipped", "", ()),
        (
            "TestPanic/nil",
            "failed",
            "panic: assignment to entry in nil map",
            (("pkg/g.go", 3), ("pkg/g_test.go", 17)),
        ),
    ]


@pytest.mark.parametrize(
    ("text", "code", "last"),
    [
        ("§=== RUN   TestA\nno config\n", 1, ("TestA", "failed", "exit code 1: no config")),
        (
            "§=== RUN   TestA\n§=== PAUSE TestA\n§=== RUN   TestB\n",
            None,
            ("TestB", "hung", "did not finish in 60 s"),
        ),
        ("panic: in init\n\ngoroutine 1 [running]:\n", 2, ("", "unloadable", "panic: in init")),
        ("§=== RUN   TestA\n§--- PASS: TestA (0s)\n§PASS\nleak\n", 1, ("", "failed", "exit code 1: leak")),
        ("§=== RUN   Example\n§--- FAIL: Example (0s)\ngot:\n1\n§FAIL\n", 1, ("Example", "failed", "got: 1")),
    ],
)
def test_a_go_program_that_ends_badly_is_never_a_pass(text, code, last):
    assert of_go(text, code)[-1][:3] == last


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cart.go:9:14: undefined: Discount", "unloadable", "undefined: Discount"),
        ("cart.go:3:8: module lookup disabled by GOPROXY=off", "blocked", "go mod download"),
        (
            "cart.go:3:8: open /go/cache/download/x/@v/v1.lock: permission denied",
            "blocked",
            "go mod download",
        ),
        ("cart.go:3:8: no required module provides package x.org/y; to add it:", "blocked", "go mod tidy"),
        ("cart.go:3:8: no required module provides package shop/gone; to add it:", "unloadable", "shop/gone"),
        ("go: go.mod requires go >= 1.99 (running go 1.26; GOTOOLCHAIN=local)", "blocked", "a later Go"),
    ],
)
def test_a_build_fails_by_the_code_or_by_the_machine(line, status, words):
    failure = build_failure("./", ["# shop", line, "FAIL\tshop [setup failed]"], name_of, ["shop"])
    assert (failure.status, words in failure.message) == (status, True)


def of_node(lines, code, suites=("a.test.ts", "b.test.ts", "c.test.ts")):
    events = Events(suites, name_of)
    for line in lines:
        events.on_line(line if isinstance(line, str) else f"::reflect-event {json.dumps(line)}")
    return {suite: told(outcomes) for suite, outcomes in events.reports(code, 60).items()}


def test_events_give_frames_and_the_worst_of_one_name():
    stack = "Error: x\n    at f (file:///copy/a%20b.ts:4:2)\n    at /usr/lib/x.js:1:1\n    at async /copy/a.test.ts:9:1"
    one = {"file": "/copy/a.test.ts", "names": ["cart", "adds"]}
    lines = [
        {**one, "status": "failed", "error": {"name": "TypeError", "message": "x", "stack": stack}},
        {**one, "status": "passed"},
        "::reflect-event {cut off",
        {"file": "/copy/a.test.ts", "ended": True},
        {"file": "/copy/b.test.ts"},
    ]
    assert of_node(lines, None) == {
        "a.test.ts": [("cart > adds", "failed", "TypeError: x", (("a b.ts", 4), ("a.test.ts", 9)))],
        "b.test.ts": [("", "hung", "did not finish in 60 s", ())],
    }


@pytest.mark.parametrize("done", [[], [{"done": True}]])
def test_a_tool_that_gives_up_is_never_a_pass(done):
    assert of_node(["SyntaxError: bad config", *done], 1, ["a.test.ts"]) == {
        "a.test.ts": [("", "unloadable", "SyntaxError: bad config", ())]
    }


def test_a_go_witness_gets_the_imports_that_it_uses_and_no_other():
    module = b'// package old\npackage cart\n\nimport (\n\t"io"\n\tm "shop/money/v2"\n\t"shop/go-tax"\n)\n'
    witness = (
        'import "os"\nurl := Parse("io.EOF")\nif m.Round(tax.Of(url.Host)) != 1 { t.Fatal(fmt.Sprint(1)) }'
    )
    header = witness_file(module, witness).decode().partition("\nfunc ")[0]
    assert header.split("\n") == [
        "package cart",
        'import fmt "fmt"',
        'import m "shop/money/v2"',
        'import tax "shop/go-tax"',
        'import testing "testing"',
    ]


def test_a_witness_s_imports_stand_in_its_function():
    witness = 'import assert from "node:assert";\nimport { total } from "./src/cart";\nimport { a as b } from "./x";'
    added = with_script(b"export const total = 1; // last", witness).decode()
    assert added.count("import") == 1
    assert 'const { a: b } = (await import("./x"));' in added
    assert '(require("./x"))' in with_script(b"exports.total = 1;", witness).decode()
