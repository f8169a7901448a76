"""Loads this folder under a private name, so that none of its modules hides one of the project's."""

import sys

if __name__ == "__main__":
    if sys.hexversion < 0x03080000:
        sys.exit("running code needs Python 3.8 or later")
    del sys.path[0]

    import importlib.util
    import os

    spec = importlib.util.spec_from_file_location(
        "_reflect_worker", os.path.join(os.path.dirname(__file__), "__init__.py")
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    serving = importlib.import_module(spec.name + ".serving")
    # Whatever follows this mark on the error stream may be the project's.
    os.write(2, b"\0")
    serving.main()
