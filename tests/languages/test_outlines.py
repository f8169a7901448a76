"""Outlines and plain text: their units, and what a formatter may change."""

import random
from pathlib import Path

import pytest

from reflect_lsp.app.languages import grammar_named
from reflect_lsp.settings import KNOWN, known_for
from reflect_lsp.text import FileUnit, Snapshot
from reflect_lsp.text.snapshot import only_reformatted
from tests.benchmarks.replay_units import faults_of

UNITS = {
    "A.java": (
        "import a.B;\n\nclass A {\n  int n;\n\n  @Override\n  int f() { return n; }\n}\n",
        "<module> A A.f",
    ),
    "a.kt": ("class A {\n  fun f(): Int = 1\n}\n\nfun g() {\n}\n", "A A.f g"),
    "A.cs": ("namespace N;\n\nclass A\n{\n  int F() => 1;\n}\n", "<module> A A.F"),
    "a.rb": ("module M\n  def f # why\n    1\n  end\nend\n\nit 'adds up' do\n  f\nend\n", "M M.f it_adds_up"),
    "a.php": ("<?php\nclass A {\n  function f() { return 1; }\n}\n", "<module> A A.f"),
    "a.rs": ("impl<T> A<T> {\n  /// Doc.\n  #[inline]\n  fn f() {}\n}\n", "A A.f"),
    "a.c": ("#include <a.h>\n\nchar *f(void) { return 0; }\n\nint n;\n", "<module> f <module>"),
    "a.cc": ("namespace n {\ntemplate <class T>\nint A::f() { return 1; }\n}\n", "<module> A.f <module>"),
    "c.h": ("struct a {\n  int class;\n};\n\nint new(void) { return 0; }\n", "a new"),
    "cpp.h": (
        "namespace n {\nclass A : public B {\n public:\n  int f() const { return 1; }\n};\n}\n",
        "<module> A A.f <module>",
    ),
    "a.swift": ("struct A {\n  init() {}\n  func f() -> Int { 1 }\n}\n", "A A.init A.f"),
    "a.sh": ("set -e\nf() {\n  ls\n}\nf\n", "<module> f <module>"),
    "a.yml": ("on: push\njobs:\n  test:\n    run: a\n  name: b\n", "<module> jobs jobs.test jobs"),
    "a.json": ('{\n  // why\n  "scripts": {\n    "a": "b"\n  },\n  "n": 1\n}\n', "<module> scripts <module>"),
    "a.toml": ("n = 1\n\n[tool.a]\nb = 2\n\n[[c]]\nd = 3\n", "<module> tool_a c"),
    "a.html": ("{% if a < b %}\n<p>\n{% endif %}\n", "<module>"),
    "b.html": ("<p>a</p>\n<script>\nf()\n</script>\n", "<module> script"),
    "a.css": (
        ".a b {\n  top: 0;\n}\n@media print {\n  p { top: 0 }\n}\n",
        "a_b media_print media_print.p media_print",
    ),
    "Dockerfile": ("FROM a\n\nRUN b \\\n  c\n", "<module>"),
}


def snapshot_of(name, text):
    return Snapshot.from_text(text, grammar_named(known_for(Path(name)).name), Path(name))


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("name", UNITS)
def test_every_line_is_in_one_unit_that_is_worth_judging(name, newline):
    text, symbols = UNITS[name]
    snapshot = snapshot_of(name, text.replace("\n", newline))
    assert [unit.symbol for unit in snapshot.units[1:]] == symbols.split()
    assert list(faults_of(snapshot)) == [] and not any(unit.trivial for unit in snapshot.units[1:])


def test_each_outline_has_a_sample():
    outlines = {known.name for known in KNOWN if known.depth == "outline"}
    assert outlines <= {known_for(Path(name)).name for name in UNITS}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "[\n" * 5000),
        ("a.yml", "".join(f"{' ' * n}a:\n" for n in range(600))),
        ("b.yml", "- " * 3000 + "a\n"),
        ("a.html", "<div>\n" * 3000),
        ("a.rb", "if a\n" * 600 + "end\n" * 600),
        ("b.rb", "f(" + "<<A, " * 600 + ")\n" + "A\n" * 600),
        ("a.sh", "cat " + "<<A " * 600 + "\n" + "A\n" * 600),
        ("A.java", "class A { int n = " + "1 + " * 5000 + "1; }\n"),
        ("a.kt", "\x00\x01 }{ '\n"),
        ("b.kt", "class A {\n val x = 1\n @Foo"),
        ("a.css", ""),
    ],
    ids=lambda value: value[:6],
)
def test_deep_and_broken_files_have_units(name, text):
    assert list(faults_of(snapshot_of(name, text))) == []


def test_an_edit_leaves_the_blocks_elsewhere_as_they_were():
    lines = [f"INSERT INTO rates VALUES ({n});" if n % 7 else "" for n in range(1500)]
    before = {unit.text for unit in snapshot_of("a.sql", "\n".join(lines)).units[1:]}
    assert len(before) > 15 and max(text.count("\n") for text in before) < 160
    changed = []
    for row in random.Random(1).sample(range(1500), 40):
        edited = [*lines[:row], f"DELETE FROM rates; -- {row}", *lines[row + row % 2 :]]
        changed.append(len(before - {unit.text for unit in snapshot_of("a.sql", "\n".join(edited)).units}))
    assert max(changed) <= 3 and changed.count(1) >= 30


SAME = [
    ("a.py", "", "\n\n"),
    (
        "a.py",
        "def f(a,b):\n  return g('x', a+b)\n",
        'def f(\n    a,\n    b,\n):\n    return (\n        g("x", a + b)\n    )\n',
    ),
    ("a.py", "from a import b, c\nn = 1 #why\n", "from a import (\n    b,\n    c,\n)\nn = 1  #why\n"),
    ("a.ts", "function f(a){return g('x',[a])}\n", 'function f(a) {\n  return g("x", [\n    a,\n  ]);\n}\n'),
    ("a.go", "package a\nvar a = T{1,2}\n", "package a\n\nvar a = T{\n\t1,\n\t2,\n}\n"),
    (
        "A.java",
        "class A { int f(int a){return a+1;} }\n",
        "class A {\n  int f(int a) {\n    return a + 1;\n  }\n}\n",
    ),
    ("a.rb", "def f\n  g('a', [1])\nend\n", 'def f\n    g("a", [\n 1,\n])\nend\n'),
    ("a.rs", "fn f() { g(1,2); }\n", "fn f() {\n    g(\n        1,\n        2,\n    );\n}\n"),
    ("a.yml", "a:\n  b: 'c'\n", 'a:\n    b:   "c"\n'),
    ("a.json", '{"a":[1,2]}\n', '{\n  "a": [1, 2]\n}\n'),
    ("a.css", "a{top:0;}\n", "a {\n  top: 0;\n}\n"),
    ("a.html", "<ul>\n<li>{{ a }}</li>\n</ul>\n", "<ul>\n  <li>{{ a }}</li>\n\n</ul>\n"),
    ("Makefile", "a:\n\tb\n", "a:\r\n\tb\r\n"),
]
DIFFERENT = [
    ("a.py", "if a:\n    b()\n    c()\n", "if a:\n    b()\nc()\n"),
    (
        "a.py",
        "def f():\n    for a in b:\n        c()\n        return 1\n",
        "def f():\n    for a in b:\n        c()\n    return 1\n",
    ),
    ("a.py", "a()\nb()\n", "a()\n    b()\n"),
    ("a.py", "a = 'x y'\n", "a = 'x  y'\n"),
    ("a.py", "a = f'{x}'\n", "a = '{x}'\n"),
    ("a.py", "a = (b,)\n", "a = (b)\n"),
    ("a.py", "a = b[c,]\n", "a = b[c]\n"),
    ("a.py", "a = ['b', 'c']\n", "a = ['b' 'c']\n"),
    ("a.py", "a = (b + c) * d\n", "a = b + c * d\n"),
    ("a.py", "assert (a, b)\n", "assert a, b\n"),
    ("a.py", "a = 1  # metres\n", "a = 1  # feet\n"),
    ("a.py", 'a = """\n  b\n"""\n', 'a = """\nb\n"""\n'),
    ("a.ts", "function f() { return a }\n", "function f() { return\n a }\n"),
    ("a.ts", "x = (a?.b).c\n", "x = a?.b.c\n"),
    ("a.ts", "x = [a,,]\n", "x = [a,]\n"),
    ("a.ts", "if (a); b()\n", "if (a) b()\n"),
    ("a.ts", "x = `a ${b}`\n", "x = `a${b}`\n"),
    ("a.tsx", "x = <p><b/> <i/></p>\n", "x = <p><b/><i/></p>\n"),
    ("A.java", "class A { Object a = 'a'; }\n", 'class A { Object a = "a"; }\n'),
    ("a.c", "#define F(x) x\n", "#define F (x) x\n"),
    ("a.rb", "a = 'b#{c}'\n", 'a = "b#{c}"\n'),
    ("a.rb", "f(a) { |b,| b }\n", "f(a) { |b| b }\n"),
    ("a.php", "<?php $a = '$b';\n", '<?php $a = "$b";\n'),
    ("a.sh", "rm -r $a/b\n", "rm -r $a /b\n"),
    ("a.sh", "echo '$a'\n", 'echo "$a"\n'),
    ("a.sh", "a \\\n  b\n", "a\n  b\n"),
    ("a.rs", "const A: T = (b,);\n", "const A: T = (b);\n"),
    ("a.yml", "a:\n  b: 1\n  c: 2\n", "a:\n  b: 1\nc: 2\n"),
    ("a.yml", "a: '1'\n", "a: 1\n"),
    ("a.yml", "a: |\n  b\n  c\n", "a: |\n  b\n   c\n"),
    ("a.json", "[1]\n", "[1,]\n"),
    ("a.css", "a .b { top: 0 }\n", "a.b { top: 0 }\n"),
    ("a.css", "a { margin: 1px -2px }\n", "a { margin: 1px - 2px }\n"),
    ("a.html", "<pre>\na\n</pre>\n", "<pre>\n a\n</pre>\n"),
    ("a.sql", "SELECT 'a\nb';\n", "SELECT 'a\n b';\n"),
    ("Makefile", "a:\n\tb\n", "a:\n    b\n"),
    ("a.pug", "p\n  b\n", "p\nb\n"),
]


@pytest.mark.parametrize(("name", "before", "after"), SAME)
def test_what_a_formatter_changes(name, before, after):
    assert only_reformatted(snapshot_of(name, before), snapshot_of(name, after))


@pytest.mark.parametrize(("name", "before", "after"), DIFFERENT)
def test_what_no_formatter_changes(name, before, after):
    files = snapshot_of(name, before), snapshot_of(name, after)
    assert not only_reformatted(*files)
    assert not only_reformatted(*(FileUnit(file, file.units[-1]) for file in files))


def test_a_blank_line_between_two_blocks_counts_where_a_string_keeps_it():
    assert not only_reformatted(*(snapshot_of("a.yml", f"a: |+\n  b\n{gap}c: 1\n") for gap in ("", "\n")))


def test_a_unit_is_compared_apart_from_the_rest_of_its_file():
    files = [
        snapshot_of("a.py", text) for text in ("def f(a,b): pass\nn = 1\n", "def f(a, b):\n    pass\nn = 2\n")
    ]
    modules, functions = ([FileUnit(file, file.units[index]) for file in files] for index in (0, 1))
    assert only_reformatted(*functions) and not only_reformatted(*modules)
