"""Runs a project's tests, and judges what they show. Nothing here names a language.

An adapter gives a `testbed.Testbed` for each revision, whose `run` is the one primitive. Above it are `reruns`
(flakes and the base), `blame` and `proving` (a model's test). `runner.Runner` chooses adapters, and checks fixes.
"""
