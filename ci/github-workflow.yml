# Copy this to .github/workflows/review.yml, and fill in `env`. For a model, also set the secret REFLECT_API_KEY.
# If your copy of reflect-lsp is private, set the secret REFLECT_LSP_TOKEN to a token that can only read it.
# GitHub Enterprise Server refuses these versions of the two artifact actions. There, use @v3-node20 for both.
name: Review

on: pull_request

# Written out, because a pull request from a fork is not given the repository's variables.
env:
  REFLECT_LSP_REPOSITORY: put the owner/name of your copy of reflect-lsp here
  REFLECT_LSP_REF: put a commit of it here
  # Without a model, only the tools review.
  REFLECT_PROVIDER: openai
  REFLECT_MODEL: ""
  REFLECT_BASE_URL: ""

permissions: {}

concurrency:
  group: review-${{ github.ref }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      # These two are for the upload to code scanning. In a private repository it needs both.
      security-events: write
      actions: read
    outputs:
      shards: ${{ strategy.job-total }}
    strategy:
      fail-fast: false
      matrix:
        # One is enough until a review takes too long. Then: ["1/3", "2/3", "3/3"].
        shard: ["1/1"]
    steps:
      - uses: actions/checkout@v6
        with:
          # Suggestions must fit the lines of the branch, not those of GitHub's merge commit.
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/checkout@v6
        with:
          repository: ${{ env.REFLECT_LSP_REPOSITORY }}
          ref: ${{ env.REFLECT_LSP_REF }}
          token: ${{ secrets.REFLECT_LSP_TOKEN || github.token }}
          path: .reflect-lsp
          persist-credentials: false

      - id: review
        uses: ./.reflect-lsp
        with:
          provider: ${{ env.REFLECT_PROVIDER }}
          model: ${{ env.REFLECT_MODEL }}
          base-url: ${{ env.REFLECT_BASE_URL }}
          api-key: ${{ secrets.REFLECT_API_KEY }}
          shard: ${{ matrix.shard }}

      - if: ${{ !cancelled() && steps.review.outputs.json }}
        uses: actions/upload-artifact@v7
        with:
          name: reflect-lsp-${{ strategy.job-index }}
          path: ${{ steps.review.outputs.json }}
          overwrite: true

      # An incomplete review is not uploaded: code scanning would close the alerts that it did not reach.
      - if: ${{ !cancelled() && contains(fromJSON('["0", "1"]'), steps.review.outputs.exit-code) }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.review.outputs.sarif }}
          ref: refs/pull/${{ github.event.pull_request.number }}/head
          sha: ${{ github.event.pull_request.head.sha }}

  # A job apart: it has the token that can write, and never checks out the pull request.
  comment:
    needs: review
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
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

      - uses: actions/download-artifact@v8
        with:
          path: ${{ runner.temp }}/reports

      - uses: ./.reflect-lsp
        with:
          reports: ${{ runner.temp }}/reports
          shards: ${{ needs.review.outputs.shards }}
          github-token: ${{ github.token }}
