"""The rules of findings that come from running code. Settings name them without importing the runner."""

FAILING_TEST = "failing-test"
FAILING_DOCTEST = "failing-doctest"
IMPORT_CRASH = "import-crash"
ALWAYS_CRASHES = "always-crashes"
EDGE_CRASH = "edge-crash"
WRONG_RETURN_TYPE = "wrong-return-type"

RULES: tuple[str, ...] = (
    FAILING_TEST,
    FAILING_DOCTEST,
    IMPORT_CRASH,
    ALWAYS_CRASHES,
    EDGE_CRASH,
    WRONG_RETURN_TYPE,
)
