"""Our copy of a document stays equal to the client's."""

import random

import pytest
from lsprotocol import types

from reflect_lsp.findings import Finding
from reflect_lsp.server.documents import Document, Documents
from reflect_lsp.server.editor import diagnostic
from reflect_lsp.text import Span
from tests.support.session import index_in, position_in

PIECES = [
    "a",
    "name",
    " ",
    "\t",
    "\n",
    "\r\n",
    "\r",
    "é",
    "😀",
    "\f",
    "\v",
    "\x1c",
    "\x85",
    "\u2028",
    "\ufeff",
    "(",
]


def opened(text, encoding, uri="untitled:a"):
    return Document.of(types.TextDocumentItem(uri, "python", 0, text), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("seed", range(10))
def test_random_edits_keep_the_copies_equal_and_every_range_on_its_text(encoding, seed):
    chance = random.Random(seed)

    def typed(most):
        return "".join(chance.choices(PIECES, k=chance.randint(0, most)))

    text = "".join(f"{typed(12)} MARK{n} " for n in range(8))
    document = opened(text, encoding)
    findings = []
    for n in range(8):
        start = document.snapshot.data.index(b"MARK%d" % n)
        findings.append(
            Finding(
                document.snapshot,
                Span(start, start + 5),
                "c",
                "ruff",
                f"MARK{n}",
                "logic",
                "minor",
                "tool",
                "m",
            )
        )
    for version in range(60):
        places = [index for index in range(len(text) + 1) if text[index - 1 : index + 1] != "\r\n"]
        first = chance.randrange(len(places))
        start, end, new = places[first], places[min(first + chance.randint(0, 3), len(places) - 1)], typed(3)
        range_ = types.Range(position_in(text, start, encoding), position_in(text, end, encoding))
        text = text[:start] + new + text[end:]
        whole = chance.random() < 0.1
        change = (
            types.TextDocumentContentChangeWholeDocument(text)
            if whole
            else types.TextDocumentContentChangePartial(range_, new)
        )
        document.change(version, [change])
        assert document.snapshot.text == text
        for shown in (
            diagnostic(finding, document.uri, document.encoding) for finding in document.placed(findings)
        ):
            assert (
                text[index_in(text, shown.range.start, encoding) : index_in(text, shown.range.end, encoding)]
                == shown.code
            )


def test_a_position_past_the_end_means_the_end():
    document = opened("é\r\nb", "utf-16")
    for line, text in ((0, "1"), (9, "2")):
        past = types.Position(line, 99)
        document.change(1, [types.TextDocumentContentChangePartial(types.Range(past, past), text)])
    assert document.snapshot.text == "é1\r\nb2"


def test_half_a_surrogate_pair_takes_one_unit():
    document = opened("\ud83d nope", "utf-16")
    assert (
        document.snapshot.slice(
            document.span(types.Range(types.Position(0, 2), types.Position(0, 6)), document.uri)
        )
        == "nope"
    )


def test_two_spellings_of_a_uri_are_one_document():
    documents = Documents()
    document = opened("", "utf-8", "file:///C:/a%20b/c.py")
    documents.add(document)
    assert documents.get("file:///c%3A/a b/c.py") is document
