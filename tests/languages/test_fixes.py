"""What the verifier lets through of a model's fixes, with no server."""

import pytest

import reflect_lsp
from tests.support.model import claim, revision

pytestmark = pytest.mark.usefixtures("no_servers")

TYPESCRIPT = """\
import { save } from './store'

export const half = (n: number) => n / 3

export class Orders {
  /** Saves each row. */
  async flush(rows: string[], lock: Lock) {
    lock.take()
    rows.forEach(async (row) => {
      // One at a time.
      await save(row)
    })
    setTimeout(() => {
      lock.drop()
    }, 10)
    switch (rows.length) {
      case 0:
        log('none')
      default:
        log('some')
    }
    return <p>{rows.length && <b>Saved</b>}</p>
  }
}
"""
GO = """\
package shop

import (
\t"os"
\t"strings"
)

type Cart struct{ items []string }

// Add keeps the item.
func (c Cart) Add(item string) { c.items = append(c.items, item) }

func Read(name string) (int, error) {
\tfile, _ := os.Open(name)
\tif strings.Contains(name, ".txt") {
\t\treturn 0, nil
\t} else if len(name) > 3 {
\t\treturn 1, nil
\t}
\treturn size(file), nil
}
"""
LOOP = "rows.forEach(async (row) => {\n      // One at a time.\n      await save(row)\n    })"
FOR = "for (const row of rows) {\n    // One at a time.\n    await save(row)\n}"
OPEN = "file, err := os.Open(name)\nif err != nil {\n    return 0, err\n}\ndefer file.Close()"
CONTAINS = 'strings.Contains(name, ".txt")'

# The flagged symbol and code, the revision, and a part of the result.
GOOD = [
    (
        "half",
        "n / 3",
        revision(("n / 3", "round(n / 2)"), imports=['import { round } from "./money";']),
        "'./store'\nimport { round } from './money'\n\nexport const half = (n: number) => round(n / 2)\n",
    ),
    (
        "Orders.flush",
        "rows.forEach",
        revision((LOOP, FOR)),
        "    for (const row of rows) {\n      // One at a time.\n      await save(row)\n    }\n",
    ),
    ("Orders.flush", "10", revision(("}, 10)", "}, 0)")), "    }, 0)\n"),
    (
        "Orders.flush",
        "log('none')",
        revision(("log('none')", "log('none')\nbreak")),
        "        break\n      default:",
    ),
    (
        "Orders.flush",
        "rows.length &&",
        revision(("rows.length &&", "rows.length > 0 &&")),
        "{rows.length > 0 && <b>",
    ),
    (
        "Orders.flush",
        "lock.take()",
        revision(("lock.take()", "try {\n  lock.take()\n} catch {\n  return null\n}")),
        "    } catch {\n      return null\n    }\n",
    ),
    ("Cart.Add", "c Cart", revision(("(c Cart)", "(c *Cart)")), "func (c *Cart) Add"),
    (
        "Read",
        "file, _ :=",
        revision(("file, _ := os.Open(name)", OPEN)),
        "\tif err != nil {\n\t\treturn 0, err\n\t}\n\tdefer",
    ),
    (
        "Read",
        CONTAINS,
        revision((CONTAINS, 'filepath.Ext(name) == ".txt"'), imports=['import "path/filepath"']),
        '(\n\t"os"\n\t"path/filepath"\n)',
    ),
    ("Read", "len(name) > 3", revision(("> 3", ">= 3")), "} else if len(name) >= 3 {"),
]
# The same, with what the reviser is told.
BAD = [
    ("half", "n / 3", revision(("n / 3", "0")), "guts"),
    ("half", "n / 3", revision(("n / 3", "n / 2 // @ts-ignore")), "silences"),
    ("half", "n / 3", revision(("(n: number) => n / 3", "(m: number) => m / 2")), "parameters"),
    (
        "Orders.flush",
        "lock.take()",
        revision(("lock.take()", "throw new Error('not implemented')")),
        "a stub",
    ),
    ("Orders.flush", "lock.take()", revision(("lock.take()", "return\nlock.take()")), "unreachable"),
    (
        "Orders.flush",
        "10",
        revision(("lock.take()", ""), ("}, 10)", "}, 9)")),
        "not flagged",
    ),
    (
        "Orders.flush",
        "rows.forEach",
        revision((LOOP, "for (const row of rows) await save(row)")),
        "drops the comment",
    ),
    ("Read", "> 3", revision(("> 3", ">= 3"), ("file, _ := os.Open(name)", "")), "not flagged"),
    ("Read", "> 3", revision(("> 3 {", ">= 3 { //nolint")), "silences"),
]


def fixed(project, model, symbol, quote, reply):
    name, text = ("a.go", GO) if symbol in ("Read", "Cart.Add") else ("a.tsx", TYPESCRIPT)
    project.write(name, text.encode())
    model.on("critique", {"findings": [claim(symbol, quote)]}, {"findings": []})
    model.on("revision", reply)
    (finding,) = reflect_lsp.review(name, suggest=True).findings
    return finding.snapshot.edited(finding.fix.edits).text if finding.fix else None


@pytest.mark.parametrize(("symbol", "quote", "reply", "part"), GOOD, ids=range(len(GOOD)))
def test_a_sound_fix_is_written_in_the_files_style(project, model, symbol, quote, reply, part):
    assert part in fixed(project, model, symbol, quote, reply), model.requests[-1].user


@pytest.mark.parametrize(("symbol", "quote", "reply", "lesson"), BAD, ids=range(len(BAD)))
def test_a_fix_that_cheats_or_strays_is_refused(project, model, symbol, quote, reply, lesson):
    assert fixed(project, model, symbol, quote, reply) is None
    assert lesson in model.asked("revision")[-1].user.partition("Earlier attempts")[2]


def test_a_fix_of_javascript_may_hold_no_types(project, model):
    project.write("a.js", "export const half = (n) => n / 3;\n")
    model.on("critique", {"findings": [claim("half", "n / 3")]}, {"findings": []})
    model.on("revision", revision(("n / 3", "(n as number) / 2")))
    (finding,) = reflect_lsp.review("a.js", suggest=True).findings
    assert finding.fix is None and "holds types" in model.asked("revision")[-1].user


def test_code_that_the_grammar_misreads_excuses_no_new_error(project, model):
    project.write("a.ts", "export const half = (n) => n / 3;\ntype F = {\n  (): A<B>\n  <U>(u: U): U\n};\n")
    model.on("critique", {"findings": [claim("half", "n / 3")]}, {"findings": []})
    model.on("revision", revision(("n / 3", "(n / 2")), revision(("n / 3", "n / 2")))
    (finding,) = reflect_lsp.review("a.ts", suggest=True).findings
    assert (
        finding.snapshot.syntax.has_error() and "=> n / 2;" in finding.snapshot.edited(finding.fix.edits).text
    )
