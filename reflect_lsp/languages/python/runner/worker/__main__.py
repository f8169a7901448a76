"""Loads this folder under a private name, so that none of its modules hides one of the project's."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    if sys.hexversion < 0x03080000:
        sys.exit("running code needs Python 3.8 or later")
    del sys.path[0]
    package = sys.modules["_reflect_worker"] = types.ModuleType("_reflect_worker")
    package.__path__ = [os.path.dirname(__file__)]
    serving = importlib.import_module("_reflect_worker.serving")
    # Whatever follows this mark on the error stream may be the project's.
    os.write(2, b"\0")
    serving.main()
