name: reflect-lsp
description: Review what a pull request brings in, with checked fixes.

inputs:
  base:
    description: The ref to compare with. Empty, as outside a pull request, reviews everything.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
  paths:
    description: Files and folders, one a line.
    default: .
  goal:
    description: What the change is meant to do, for the model. Editing it makes the cached critiques miss.
    default: ${{ github.event.pull_request.title }}
  provider:
    description: Who serves the model, openai or anthropic. The default, openai, is any compatible endpoint.
  model:
    description: The model. Without one, only the tools review.
  base-url:
    description: The endpoint, unless it is the provider's own.
  api-key:
    description: Its key. A pull request from a fork or from Dependabot gets none, and only the tools review it.
  python:
    description: The interpreter or environment that has the project's dependencies.
  fail-on:
    description: critical, major, minor or never. The default is the project's setting, or major.
  max-tokens:
    description: The most tokens to spend.
  shard:
    description: A part and a total, such as 2/4.
  suggest:
    description: Attach verified fixes.
    default: "true"
  settings-from-base:
    description: Read settings, critics, dismissals and ignore comments from the base.
    default: "true"
  arguments:
    description: Further arguments for `reflect-lsp review`, split at spaces.
  github-token:
    description: With it, the findings are posted on the pull request. The step that reviews is not given it.
  reports:
    description: A folder with the JSON reports of other jobs. They are posted, and nothing is reviewed here.
  shards:
    description: How many reports that folder should hold. With fewer, the review is incomplete.
    default: "1"
  comment-name:
    description: The name of this review's comments. By default each workflow, job and set of paths has its own.

outputs:
  exit-code:
    description: 0 clean, 1 findings, 2 wrong usage or settings, 3 incomplete.
    value: ${{ steps.review.outputs.exit-code }}
  sarif:
    description: The path of the SARIF report.
    value: ${{ steps.review.outputs.sarif }}
  rdjson:
    description: The path of the report for reviewdog.
    value: ${{ steps.review.outputs.rdjson }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.review.outputs.json }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    # -I keeps a `venv.py` or a `pip` folder in the checkout from being run.
    - name: Install reflect-lsp
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ (inputs.github-token != '' || inputs.reports != '') && '[github]' || '' }}
      run: |
        source "$GITHUB_ACTION_PATH/ci/github-python.sh"
        "$PYTHON" -I -m venv "$RUNNER_TEMP/reflect-lsp/venv"
        "$RUNNER_TEMP/reflect-lsp/venv/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH$EXTRAS"

    # Only the cache. The memory beside it would let one run quieten the next.
    - id: restore
      if: inputs.reports == ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/reflect-lsp/home/cache
        key: reflect-lsp-[${{ inputs.shard }}]-${{ github.job }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          reflect-lsp-[${{ inputs.shard }}]-
          reflect-lsp-

    # Inputs travel as variables, so that a title is never read as shell code.
    - id: review
      name: Review
      if: inputs.reports == ''
      shell: bash
      env:
        REFLECT_HOME: ${{ runner.temp }}/reflect-lsp/home
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_GOAL: ${{ inputs.goal }}
        INPUT_PROVIDER: ${{ inputs.provider }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BASE_URL: ${{ inputs.base-url }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_TOKENS: ${{ inputs.max-tokens }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_SUGGEST: ${{ inputs.suggest }}
        INPUT_SETTINGS_FROM_BASE: ${{ inputs.settings-from-base }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        WITHOUT_SECRETS: >-
          ${{ github.actor == 'dependabot[bot]' || (github.event_name == 'pull_request'
          && github.event.pull_request.head.repo.full_name != github.repository) }}
      run: bash "$GITHUB_ACTION_PATH/ci/github-review.sh"

    # A run that failed, ran out of budget or was cancelled has paid for its critiques too.
    - if: always() && steps.review.outcome != 'skipped' && (inputs.model || env.REFLECT_MODEL)
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/reflect-lsp/home/cache
        key: ${{ steps.restore.outputs.cache-primary-key }}

    # A review with findings fails its step, and one that broke must not leave an earlier summary standing.
    - name: Comment
      if: >-
        ${{ !cancelled() && (inputs.github-token != '' || inputs.reports != '')
        && (github.event.pull_request || github.event.workflow_run) }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        MATRIX_INDEX: ${{ strategy.job-index }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_SHARDS: ${{ inputs.shards }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_COMMENT_NAME: ${{ inputs.comment-name }}
        OWN_REPORT: ${{ steps.review.outputs.json }}
      run: bash "$GITHUB_ACTION_PATH/ci/github-comment.sh"
