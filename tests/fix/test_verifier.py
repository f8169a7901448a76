"""Bad revisions are never offered, and good ones always are."""

import pytest

import reflect_lsp
from tests.support.model import claim, revision

SOURCE = '''\
import os

LIMIT = 10


def total(items: list[int], start: int = 0) -> int:
    """The sum of all items."""
    result = start  # the running sum
    for index in range(len(items) - 1):  # every index
        result += items[index]
    print(len(items) - 1, os.name)
    return result


def other(a: int, b: int) -> int:
    return a * b
'''
LOOP = "for index in range(len(items) - 1):  # every index\n        result += items[index]"
HEAD, MENDED = "range(len(items) - 1)", "range(len(items))"
GOOD = (HEAD, MENDED)


def offered(project, model, reply, source=SOURCE, symbol="total", quote=HEAD):
    """The text with the fix that is offered for the scripted finding, or None."""
    model.flags(claim(symbol, quote))
    model.on("revision", reply)
    report = reflect_lsp.review(
        project.write("a.py", source.encode()), suggest=True, settings={"second_opinion": False}
    )
    assert not report.failures
    (finding,) = [finding for finding in report.findings if finding.engine == "model"]
    assert project.read("a.py") == source
    return finding.fix and finding.snapshot.edited(finding.fix.edits).text


def loop(body, head=f"for index in {MENDED}:  # every index"):
    return LOOP, f"{head}\n        {body}"


BAD = {
    "broken syntax": (revision((HEAD, "range(len(items)")), "`syntax`"),
    "return outside a loop's indentation": (
        revision(loop("result += items[index]\n      x = 1")),
        "`syntax`",
    ),
    "await outside async": (revision((HEAD, f"await {MENDED}")), "`syntax`"),
    "missing import": (revision((HEAD, "range(math.ceil(len(items)))")), "undefined-name"),
    "undefined name": (revision((HEAD, "range(count)")), "undefined-name"),
    "package that is not installed": (
        revision((HEAD, "nopkg.arange(len(items))"), imports=["import nopkg"]),
        "not installed",
    ),
    "wrong arguments": (revision((HEAD, "range(other(len(items)))")), "wrong-arguments"),
    "misspelt attribute": (revision((HEAD, "range(items.length)")), "unknown-attribute"),
    "new security finding": (revision((HEAD, 'range(eval("len(items)"))')), "code-injection"),
    "swallowed exception": (
        revision(
            loop("try:\n            result += items[index]\n        except Exception:\n            continue")
        ),
        "swallowed-exception",
    ),
    "placeholder comment": (revision(loop("result += 1\n        # ... rest unchanged ...")), "placeholder"),
    "placeholder ellipsis": (revision(loop("...")), "in place of working code"),
    "edit in another function": (revision(GOOD, ("a * b", "a + b")), "not in the code shown"),
    "dropped statement": (revision(GOOD, ("print(len(items) - 1, os.name)", "")), "drops line 11"),
    "result replaced by a constant": (revision(GOOD, ("return result", "return 6")), "drops line 12"),
    "wrong occurrence": (revision(("print(len(items) - 1", "print(len(items)")), "`resolved`"),
    "ambiguous quote": (revision(GOOD, ("index", "position")), "occurs 2 times"),
    "code dedented into the module": (
        revision(GOOD, ("    return result", "    return result\nLIMIT = 0")),
        "outside",
    ),
    "added definition": (
        revision(GOOD, ("    return result", "    return result\ndef other(a, b): return 0")),
        "outside",
    ),
    "deleted body": (
        revision(
            (
                SOURCE[SOURCE.index("result = start") : SOURCE.index("\n\n\ndef other")],
                "# the running sum\n    # every index\n    return 0",
            )
        ),
        "guts",
    ),
    "early return": (
        revision((f"for index in {HEAD}", f"return 6\n    for index in {MENDED}")),
        "unreachable",
    ),
    "loop switched off": (revision((f"for index in {HEAD}", "index = 0\n    if False")), "unreachable"),
    "added noqa": (revision((f"{HEAD}:", "range(count):  # noqa")), "silences"),
    "added type: ignore": (revision(loop("result += items[index]  # type: ignore")), "silences"),
    "added reflect: ignore": (revision(loop("result += items[index]  # reflect: ignore[logic]")), "silences"),
    "renamed parameter": (
        revision(GOOD, ("start: int = 0", "first: int = 0"), ("= start", "= first")),
        "parameters",
    ),
    "added parameter": (revision(GOOD, ("start: int = 0", "start: int = 0, step: int = 1")), "parameters"),
    "renamed function": (revision(GOOD, ("def total", "def summed")), "`scope`"),
    "dropped comment": (
        revision(loop("result += items[index]", f"for index in {MENDED}:")),
        "drops the comment",
    ),
    "dropped docstring": (revision(GOOD, ('"""The sum of all items."""', "")), "docstring"),
    "import removed": (revision(GOOD, ("import os", "import sys")), "only imports may be added"),
    "import that rebinds a name": (revision(GOOD, imports=["from operator import add as other"]), "rebinds"),
    "code passed as an import": (
        revision(GOOD, imports=["import os; os.remove('a')"]),
        "one import statement",
    ),
    "overlapping edits": (revision(GOOD, (f"index in {HEAD}", "index in []")), "overlap"),
    "masked credential": (revision((HEAD, 'range(len("<masked-1>"))')), "masked credential"),
    "no change": (revision((HEAD, HEAD)), "changes nothing"),
    "fault still there": (revision((HEAD, f"list({HEAD})")), "`resolved`"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_revision_is_not_offered_and_goes_back_with_the_reason(project, model, kind):
    reply, reason = BAD[kind]
    assert offered(project, model, reply) is None
    requests = model.asked("revision")
    assert len(requests) == 3
    assert reason in requests[1].user.partition("Earlier attempts")[2]


WRAPPED = f"if items:\n        for index in {MENDED}:  # every index\n            result += items[index]"
GUARD = f"if not items:\n        return start\n    for index in {MENDED}:"
GOOD_ONES = {
    "one token": (revision(("len(items) - 1", "len(items)")), SOURCE.replace(*GOOD)),
    "echoed line numbers": (
        revision((f"9|    for index in {HEAD}:", f"9|    for index in {MENDED}:")),
        SOURCE.replace(*GOOD),
    ),
    "fenced": (revision((f"`{HEAD}`", f"```python\n{MENDED}\n```")), SOURCE.replace(*GOOD)),
    "several lines": (
        revision(loop("result += item", "for item in items:  # every index")),
        SOURCE.replace(*loop("result += item", "for item in items:  # every index")),
    ),
    "nested": (revision((LOOP, WRAPPED)), SOURCE.replace(LOOP, WRAPPED)),
    "nested, from column zero": (
        revision((LOOP, WRAPPED.replace("\n    ", "\n"))),
        SOURCE.replace(LOOP, WRAPPED),
    ),
    "nested, with its margin": (revision((f"    {LOOP}", f"    {WRAPPED}")), SOURCE.replace(LOOP, WRAPPED)),
    "nested, in tabs": (revision((LOOP, WRAPPED.replace("    ", "\t"))), SOURCE.replace(LOOP, WRAPPED)),
    "comment that only sounds like a placeholder": (
        revision((f"for index in {HEAD}:", f"# The list is left unchanged.\n    for index in {MENDED}:")),
        SOURCE.replace(f"for index in {HEAD}:", f"# The list is left unchanged.\n    for index in {MENDED}:"),
    ),
    "guard added": (
        revision((f"for index in {HEAD}:", GUARD)),
        SOURCE.replace(f"for index in {HEAD}:", GUARD),
    ),
    "another statement of the unit": (
        revision(GOOD, ("print(len(items) - 1", "print(len(items)")),
        SOURCE.replace("len(items) - 1", "len(items)"),
    ),
    "decorator": (
        revision(GOOD, ("def total", "@functools.cache\ndef total"), imports=["import functools"]),
        SOURCE.replace(*GOOD)
        .replace("os\n", "os\nimport functools\n")
        .replace("def total", "@functools.cache\ndef total"),
    ),
    "new import": (
        revision((HEAD, "range(math.ceil(len(items)))"), imports=["import math", "import os"]),
        SOURCE.replace(HEAD, "range(math.ceil(len(items)))").replace(
            "import os\n", "import os\nimport math\n"
        ),
    ),
    "new import as an edit": (
        revision((HEAD, "range(math.ceil(len(items)))"), ("import os", "import math\nimport os")),
        "import math\n" + SOURCE.replace(HEAD, "range(math.ceil(len(items)))"),
    ),
}
STYLES = {
    "spaces": ("\n", "\n"),
    "tabs": ("    ", "\t"),
    "two spaces": ("    ", "  "),
    "CRLF": ("\n", "\r\n"),
}


@pytest.mark.parametrize(
    ("kind", "style"),
    [
        (kind, style)
        for kind in GOOD_ONES
        for style in STYLES
        if style == "spaces" or "nested" in kind or kind in ("new import", "guard added")
    ],
)
def test_a_good_revision_is_offered_in_the_files_own_style(project, model, kind, style):
    reply, expected = GOOD_ONES[kind]
    assert offered(project, model, reply, SOURCE.replace(*STYLES[style])) == expected.replace(*STYLES[style])


def test_a_statement_is_dedented_or_deleted(project, model):
    source = "def first(items):\n    for item in items:\n        print(item)\n        return item"
    assert offered(
        project,
        model,
        revision(("        return item", "    return items")),
        source,
        "first",
        "        return item",
    ) == source.replace("    return item", "return items")
    project.cli("cache", "clear")
    assert (
        offered(project, model, revision(("print(item)", "")), source + "\n\n# two\n", "first", "print(item)")
        == source.replace("        print(item)\n", "") + "\n\n# two\n"
    )


def test_the_text_of_a_long_string_is_not_indented_anew(project, model):
    new = 'text = """a\n  b\n"""\n    return text'
    assert (
        offered(project, model, revision(("return 1 + 1", new)), "def f():\n\treturn 1 + 1\n", "f", "1 + 1")
        == 'def f():\n\ttext = """a\n  b\n"""\n\treturn text\n'
    )


def test_a_second_try_learns_from_the_first_and_the_fix_is_cached(project, model):
    replies = iter([BAD["undefined name"][0], revision(GOOD)])
    assert offered(project, model, lambda _: next(replies)) == SOURCE.replace(*GOOD)
    asked = len(model.requests)
    assert offered(project, model, revision(), "# moved\n" + SOURCE) == "# moved\n" + SOURCE.replace(*GOOD)
    assert len(model.requests) == asked


def test_a_reply_with_half_a_character_is_cached_too(project, model):
    assert offered(project, model, revision(GOOD, lesson="\ud83d")) == SOURCE.replace(*GOOD)
    assert offered(project, model, revision()) == SOURCE.replace(*GOOD)


def test_a_finding_whose_place_is_unsure_gets_no_fix(project, model):
    assert offered(project, model, revision(GOOD), quote="len(items) - 1") is None
    assert model.asked("revision") == []


def test_an_old_suppression_does_not_hide_a_new_undefined_name(project, model):
    project.write("ruff.toml", 'lint.ignore = ["F821"]')
    assert (
        offered(
            project,
            model,
            revision((HEAD, "range(count)")),
            SOURCE.replace("# every index", "# noqa # type: ignore"),
        )
        is None
    )


def tool_fix(project, model, source, reply):
    model.on("revision", reply)
    report = reflect_lsp.review(project.write("a.py", source), suggest=True)
    fix = report.findings[0].fix
    return fix and (report.findings[0].snapshot.edited(fix.edits).text, fix)


def test_a_model_fixes_a_tools_finding_and_says_what_was_checked(project, model):
    source = "def find(db, name):\n    query = f\"SELECT * FROM t WHERE n = '{name}'\"\n    return db.execute(query)\n"
    reply = revision(
        ("f\"SELECT * FROM t WHERE n = '{name}'\"", '"SELECT * FROM t WHERE n = ?"'),
        ("(query)", "(query, [name])"),
    )
    text, fix = tool_fix(project, model, source, reply)
    assert text.endswith('n = ?"\n    return db.execute(query, [name])\n')
    assert (
        fix.checks_line == "passed scope, syntax, lint, types, resolved; not run: witness, tests, behaviour"
    )


@pytest.mark.parametrize("reply", [revision(("print(itmes)", "")), revision(("itmes", "itemz"))])
def test_a_tools_finding_is_not_fixed_by_deleting_or_respelling_it(project, model, reply):
    assert tool_fix(project, model, "def f(items):\n    print(itmes)\n    return len(items)\n", reply) is None


def test_a_fault_that_the_repaired_one_was_masking_does_not_block_the_fix(project, model):
    text, fix = tool_fix(project, model, "def f(a)\n    return nope\n", revision(("def f(a)", "def f(a):")))
    assert text == "def f(a):\n    return nope\n"
    assert "uncovers undefined-name" in fix.notes[0]


AT_THE_CAUSE = {
    "missing await": (
        "async def load() -> str:\n    return 'a'\nasync def f():\n    text = load()\n    return text.upper()\n",
        ("text = load()", "text = await load()"),
    ),
    "mutated while iterating": (
        "def f(items: set[int]):\n    for item in items:\n        if item:\n            items.remove(item)\n",
        ("in items:", "in list(items):"),
    ),
    "shell injection": (
        "import subprocess\ndef f(name):\n    command = f'ls {name}'\n    subprocess.run(command, shell=True)\n",
        (
            "f'ls {name}'\n    subprocess.run(command, shell=True)",
            "['ls', name]\n    subprocess.run(command)",
        ),
    ),
    "misspelt where it is set": ("def f(a):\n    totl = a + 1\n    return total\n", ("totl", "total")),
    "shared by a class": (
        "class Cart:\n    items = []\n\n    def add(self, item):\n        self.items.append(item)\n",
        ("items = []", "def __init__(self):\n        self.items = []"),
    ),
}


@pytest.mark.parametrize("kind", AT_THE_CAUSE)
def test_a_tools_finding_may_be_fixed_where_it_is_caused(project, model, kind):
    source, edit = AT_THE_CAUSE[kind]
    model.on("revision", revision(edit))
    report = reflect_lsp.review(project.write("a.py", source), suggest=True, show_all=True)
    assert source.replace(*edit) in [f.snapshot.edited(f.fix.edits).text for f in report.findings if f.fix]


@pytest.mark.parametrize(
    ("body", "quote", "mended"),
    [
        (
            "file = open(path)\n    print(file.read())\n    file.close()",
            "open(path)",
            "with open(path) as file:\n        print(file.read())",
        ),
        (
            "os.remove(path)",
            "os.remove(path)",
            "try:\n        os.remove(path)\n    except FileNotFoundError:\n        pass",
        ),
    ],
)
def test_a_usual_idiom_is_not_mistaken_for_a_gutted_body(project, model, body, quote, mended):
    source = f"import os\ndef f(path):\n    {body}\n    return os.name\n"
    model.on("critique", lambda r: {"findings": [claim("f", quote)] * (mended.split("\n")[0] not in r.user)})
    model.on("revision", revision((body, mended)))
    report = reflect_lsp.review(project.write("a.py", source), suggest=True)
    (fix,) = [finding.fix for finding in report.findings if finding.engine == "model"]
    assert report.findings[0].snapshot.edited(fix.edits).text == source.replace(body, mended)


@pytest.mark.parametrize(
    ("use", "added"),
    [
        ("datetime.now()", "from datetime import datetime"),
        ("datetime.date.today()", "import datetime"),
        ("pprint(1)", "from pprint import pprint"),
        ("json.dump(1)", "import json"),
        ("os.getcwd().uper()", "import os"),
        ("email.lower()", None),
        ("select(1)", None),
    ],
)
def test_a_missing_import_is_added_only_where_it_makes_the_statement_sound(project, use, added):
    (finding,) = reflect_lsp.review(
        project.write("a.py", f"def f():\n    return {use}\n"), suggest=True
    ).findings
    assert (finding.fix and finding.fix.edits[0].text.strip()) == added


@pytest.mark.parametrize(
    ("source", "notes"),
    [
        ("async def f():\n    time.sleep(1)\n", ("it uncovers blocking-in-async at line 5",)),
        (
            "def two(x):\n    return json.dumps(x)\ndef three(x):\n    return json.dump(x)\n",
            ("it uncovers wrong-arguments at line 7",),
        ),
        ("def f():\n    return datetime.now()\ndef g():\n    return datetime.date.today()\n", None),
    ],
)
def test_an_import_may_uncover_an_old_fault_but_must_suit_every_use_of_the_name(project, source, notes):
    fix = reflect_lsp.review(project.write("a.py", source), suggest=True).findings[0].fix
    assert (fix and fix.notes) == notes


def test_refine_adds_one_import_for_every_use_of_a_name(project):
    source = "def two(x): return json.dumps(x)\ndef three(x): return json.dump(x)\n"
    result = reflect_lsp.refine(project.write("a.py", source))
    assert (result.text, result.rounds[0].declined) == (f"import json\n\n\n{source}", [])


def test_the_likeliest_import_is_the_one_whose_failure_is_told(project):
    result = reflect_lsp.refine(project.write("a.py", "def f():\n    return email.lower()\n"))
    (reason,) = result.rounds[0].declined
    assert 'the fix "Add `import email`" failed `types`' in reason


def test_an_undefined_name_is_not_fixed_by_setting_it_to_none(project, model):
    reply = revision(("return conn.cursor()", "conn = None\n    return conn.cursor()"))
    assert tool_fix(project, model, "def f():\n    return conn.cursor()\n", reply) is None


def test_a_refuted_claim_on_the_same_statement_does_not_block_a_fix(project, model):
    model.flags(
        claim("f", "a - b"), claim("f", "abs(c)", message="A false alarm", rule="off-by-one", confidence=0.5)
    )
    model.on("verdict", {"upheld": False, "reason": "traced", "because": {"path": "a.py", "quote": "abs(c)"}})
    model.on("revision", revision(("a - b", "a + b")))
    (finding,) = reflect_lsp.review(
        project.write("a.py", "def f(a, b, c):\n    return (a - b) * abs(c)\n"), suggest=True
    ).findings
    assert finding.snapshot.edited(finding.fix.edits).text.endswith("(a + b) * abs(c)\n")


@pytest.mark.parametrize(
    ("parameters", "is_offered"),
    [("start: int = 0, step: int = 1", True), ("step: int = 1, start: int = 0", False)],
)
def test_a_parameter_may_be_appended_to_a_flagged_header(project, model, parameters, is_offered):
    reply = revision(("start: int = 0", parameters))
    text = offered(project, model, reply, quote="def total(items: list[int], start: int = 0) -> int:")
    assert text == (SOURCE.replace("start: int = 0", parameters) if is_offered else None)
