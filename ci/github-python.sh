#!/usr/bin/env bash
# Sourced by each step of action.yml that starts Python. In a container or on a self-hosted runner, that Python
# cannot find its own library. setup-python would name it, but only by changing the job's `python` too.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${PYTHON%/bin/*}/lib"
