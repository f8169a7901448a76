# Copy this to .github/workflows/review.yml. Set the repository variables REFLECT_LSP_REPOSITORY (owner/name
# of your copy of reflect-lsp) and REFLECT_LSP_REF (a commit of it). For a model, also set the variables
# REFLECT_MODEL and REFLECT_BASE_URL, and the secret REFLECT_API_KEY.
name: Review

on: pull_request

permissions:
  contents: read
  security-events: write

concurrency:
  group: review-${{ github.ref }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        # One is enough until a review takes too long. Then: ["1/3", "2/3", "3/3"].
        shard: ["1/1"]
    steps:
      - uses: actions/checkout@v4
        with:
          # Suggestions must fit the lines of the branch, not those of GitHub's merge commit.
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false

      # Without a name, the next step would take this repository for reflect-lsp.
      - if: vars.REFLECT_LSP_REPOSITORY == ''
        run: echo "::error::Set the repository variable REFLECT_LSP_REPOSITORY" && exit 2

      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.REFLECT_LSP_REPOSITORY }}
          ref: ${{ vars.REFLECT_LSP_REF }}
          path: .reflect-lsp
          persist-credentials: false

      - id: review
        uses: ./.reflect-lsp
        with:
          model: ${{ vars.REFLECT_MODEL }}
          base-url: ${{ vars.REFLECT_BASE_URL }}
          api-key: ${{ secrets.REFLECT_API_KEY }}
          max-tokens: 200000
          shard: ${{ matrix.shard }}

      # An incomplete review is not uploaded: code scanning would close the alerts that it did not reach.
      - if: ${{ !cancelled() && contains(fromJSON('["0", "1"]'), steps.review.outputs.exit-code) }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.review.outputs.sarif }}
          ref: refs/pull/${{ github.event.pull_request.number }}/head
          sha: ${{ github.event.pull_request.head.sha }}
