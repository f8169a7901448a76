"""However the editor leaves, the server ends and takes its children along."""

import time

import psutil
import pytest

from tests.support.projects import COMMAND
from tests.support.wire import Wire


def test_an_editor_that_dies_in_the_middle_of_a_review_leaves_no_process(project):
    path = project.write("a.py", "def f():\n    return nope\n")
    project.commit()
    # Each pause catches the review at another step. The first ones fall while it starts a child.
    for pause in (0, 0.0005, 0.001, 0.002, 0.004, 0.02):
        with Wire([*COMMAND, "serve"], project.root) as server:
            server.initialize()
            server.open(path)
            server.wait(lambda message: message.get("method") == "textDocument/publishDiagnostics")
            children = psutil.Process(server.process.pid).children(recursive=True)
            server.replace_line(path, 1, "    return other")
            server.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})
            time.sleep(pause)
        assert server.process.returncode == 0
        assert children and not psutil.wait_procs(children, timeout=30)[1]


@pytest.mark.parametrize(("is_orderly", "code"), [(True, 0), (False, 1)])
def test_the_exit_code_says_whether_the_editor_asked_for_a_shutdown(project, is_orderly, code):
    with Wire([*COMMAND, "serve"], project.root) as server:
        server.initialize()
        if is_orderly:
            server.request("shutdown")
        server.notify("exit")
        assert server.process.wait(30) == code
