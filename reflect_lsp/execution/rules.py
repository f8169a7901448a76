"""Names the rules of findings that come from running code. Settings use them without importing the runner."""

FAILING_TEST = "failing-test"
FAILING_DOCTEST = "failing-doctest"
IMPORT_CRASH = "import-crash"

RULES = (FAILING_TEST, FAILING_DOCTEST, IMPORT_CRASH)
RETIRED = ("always-crashes", "edge-crash", "wrong-return-type")
"""Nothing reports these, and stored settings and dismissals may still name them."""
