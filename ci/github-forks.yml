# Optional: comments on pull requests from forks and from Dependabot, whose own token cannot write. Copy this to
# .github/workflows/review-forks.yml on the default branch, beside review.yml, and fill in `env` alike.
# It takes only the JSON reports of that workflow's run. Never check out the pull request here.
name: Review comments for forks

on:
  workflow_run:
    workflows: [Review]
    types: [completed]

env:
  REFLECT_LSP_REPOSITORY: put the owner/name of your copy of reflect-lsp here
  REFLECT_LSP_REF: put a commit of it here

permissions: {}

concurrency:
  group: comments-${{ github.event.workflow_run.head_repository.full_name }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
      && (github.event.workflow_run.head_repository.full_name != github.repository
      || github.event.workflow_run.actor.login == 'dependabot[bot]')
    runs-on: ubuntu-latest
    permissions:
      actions: read
      pull-requests: write
      # GitHub asks for this to resolve a thread. With `read`, a fixed finding's comment is only edited.
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          repository: ${{ env.REFLECT_LSP_REPOSITORY }}
          ref: ${{ env.REFLECT_LSP_REF }}
          token: ${{ secrets.REFLECT_LSP_TOKEN || github.token }}
          path: .reflect-lsp
          persist-credentials: false

      # Outside the workspace, so that an artifact cannot replace the action.
      - uses: actions/download-artifact@v8
        with:
          pattern: reflect-lsp-*
          path: ${{ runner.temp }}/reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}

      - uses: ./.reflect-lsp
        with:
          reports: ${{ runner.temp }}/reports
          # As many as the review has.
          shards: 1
          github-token: ${{ github.token }}
