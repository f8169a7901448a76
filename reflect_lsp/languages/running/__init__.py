"""Running a project's tests, whatever the language.

`runner.ToolRunner` does all that is the product's own. An `adapter.Adapter` knows one language's test tools.
"""
