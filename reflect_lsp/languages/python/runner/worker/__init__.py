"""The program inside the sandbox.

It runs on the project's interpreter, Python 3.8 or later, so it uses the standard library alone and
imports its own modules by relative name. pytest is the project's own.
"""
