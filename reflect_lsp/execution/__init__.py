"""Running a project's tests, and judging what they show. Nothing here names a language.

An adapter gives a `testbed.Testbed` for each revision, whose `run` is the one primitive. Above it, each written
once, are `flakes`, `dating` (the base), `diagnosis` (blame), `proving` (a model's test) and `checks` (a fix).
`runner.Runner` is what the rest of the program calls.
"""
