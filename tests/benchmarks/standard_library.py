"""Reviews the whole standard library of this Python, its tests and odd encodings included.

python -m tests.benchmarks.standard_library

The model is scripted to flag the last line of each unit, so units, masking and anchoring meet it all too.
"""

import contextlib
import json
import os
import re
import shutil
import sysconfig
import tempfile
from collections import Counter

from tests.benchmarks.corpus import count_lines
from tests.support.model import ScriptedModel, claim
from tests.support.projects import Folder


def last_lines(request):
    units = re.findall(
        r"^Unit (\S+).*?\n(`{3,})\n.*?(\d+)\|([^\n]*)\n\2$", request.user, re.DOTALL | re.MULTILINE
    )
    return {
        "findings": [
            claim(symbol, text, line=int(line), severity="minor") for symbol, _, line, text in units[:2]
        ]
    }


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(ScriptedModel()) as model:
        ignored = shutil.ignore_patterns("site-packages", "__pycache__", "*.so", "*.a")
        folder = Folder(shutil.copytree(sysconfig.get_path("stdlib"), f"{scratch}/lib", ignore=ignored))
        folder.commit()
        home = Folder(f"{scratch}/home")
        home.write("config.toml", "max-tokens = 100_000_000\ndaily-tokens = 100_000_000")
        os.environ.update(model.environment, REFLECT_HOME=str(home.root))
        model.on("critique", last_lines)
        process = folder.spawn("review", "--format", "json")
        output, errors = process.communicate()
        assert "Traceback" not in errors, errors
        report = json.loads(output)
        print(f"{report['files']:,} files of {count_lines(folder.root):,} lines; exit {process.returncode}")
        print(
            "By the tools:",
            dict(Counter(f["rule"] for f in report["findings"] if f["grounding"] == "tool").most_common()),
        )
        anchored = sum(finding["grounding"] != "tool" for finding in report["findings"])
        print(f"Scripted claims anchored: {anchored:,}; hidden: {report['hidden']}; usage: {report['usage']}")
        print(errors)


if __name__ == "__main__":
    main()
