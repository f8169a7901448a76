"""Runs a project's tests, and judges what they show. Nothing here names a language.

An adapter gives a `testbed.Testbed` for each revision, whose `run` is the one primitive. Above it are `reruns`
(flakes and the base), `blame`, `proving` (a model's test) and `checks` (a fix). Other packages call `runner.Runner`.
"""
