"""A pull request comment keeps the mask."""

import pytest

from tests.github.pushes import blocks, edit, finding, fix, report


@pytest.mark.parametrize(("line", "suggested"), [(1, []), (2, ["y2 = 0\n"])])
def test_no_comment_repeats_a_secret_and_its_line_gets_no_suggestion(author, github, line, suggested):
    author.open({}, {"a.py": 'x1 = connect(password="Zq8vK3xW7mT2pL9c")\nx2 = 0\n'})
    author.post(report(finding(line=line, fix=fix(edit("y", line, 1, line, 2)))))
    (thread,) = github.threads
    assert blocks(thread.body, "suggestion") == suggested
    assert "Zq8vK3xW" not in thread.body
    assert suggested or '+y1 = connect(password="<masked-1>")' in blocks(thread.body, "diff")[0]
