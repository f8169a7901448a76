- id: reflect-lsp
  name: reflect-lsp
  description: Review the Python files of a commit, whole.
  entry: reflect-lsp review --force-exclude
  language: python
  types: [python]
  # One process, so that the files share one ty and one budget.
  require_serial: true

- id: reflect-lsp-staged
  name: reflect-lsp (what the commit brings in)
  description: Report only what is new in the index, including callers that it breaks in other files.
  entry: reflect-lsp review --staged
  language: python
  pass_filenames: false
  # A commit that only deletes a module has no file to match, and can still break an import.
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: "3.2.0"
