"""Every command, with the flags and choices that its help lists."""

import re

import pytest

from tests.released.recording import recorded


@pytest.mark.parametrize(("command", "released"), recorded("flags").items(), ids=list(recorded("flags")))
def test_a_command_keeps_its_flags_and_choices(project, command, released):
    run = project.cli(*command.split()[1:], "--help")
    assert run.code == 0
    assert set(released.split()) <= set(re.findall(r"[\w-]+", run.out))


def test_the_server_takes_the_unlisted_flag_that_vs_code_passes(project):
    assert project.cli("serve", "--stdio", "--clientProcessId=1", "--help").code == 0
