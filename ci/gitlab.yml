# Copy this into your repository and `include` it. Set the CI/CD variable REFLECT_LSP_SOURCE to what pip
# installs: `git+URL@COMMIT`, with the URL of your copy of reflect-lsp. For a model, also set REFLECT_MODEL,
# REFLECT_BASE_URL and, masked, REFLECT_API_KEY. `parallel: N` splits the review into shards.
#
# The job has no `rules`, so it joins the pipelines that your other jobs run in. A rule for merge requests would make
# a pipeline that holds only this job, and "Pipelines must succeed" would then overlook your tests.
reflect-lsp:
  stage: test
  image: python:3.12
  variables:
    GIT_DEPTH: "0"
    # What a branch is compared with, outside a merge request's own pipeline.
    REFLECT_LSP_TARGET: $CI_DEFAULT_BRANCH
    # Further arguments for `reflect-lsp review`, split at spaces.
    REFLECT_LSP_ARGUMENTS: ""
  cache:
    key: reflect-lsp-$CI_COMMIT_REF_SLUG-$CI_JOB_NAME_SLUG
    paths:
      - .reflect-lsp-cache/
    # A run that failed or ran out of budget has paid for its critiques too.
    when: always
  script:
    - |
      set -eu
      if [ -n "${CI_MERGE_REQUEST_DIFF_BASE_SHA:-}" ]; then
        # A merged-results pipeline holds the target's newer commits, which are not part of the change.
        base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      elif [ "${CI_COMMIT_BRANCH:-$REFLECT_LSP_TARGET}" = "$REFLECT_LSP_TARGET" ] ||
        { [ "${CI_COMMIT_REF_PROTECTED:-}" = true ] && [ -z "${CI_OPEN_MERGE_REQUESTS:-}" ]; }; then
        # The Code Quality widget shows nothing until the target branch has a report to compare with. A merge
        # request's report holds only what is new, so any finding here would be shown as fixed.
        echo "This is a tag or a branch that others merge into, so there is no change to review."
        echo '[]' > gl-code-quality-report.json
        exit 0
      else
        base="refs/remotes/origin/$REFLECT_LSP_TARGET"
        git fetch --quiet origin "+refs/heads/$REFLECT_LSP_TARGET:$base"
      fi
      scratch=$(mktemp -d)
      export REFLECT_HOME="$scratch/home"
      mkdir -p "$REFLECT_HOME"
      # -I keeps a `venv.py` or a `pip` folder in the checkout from being run.
      python3 -I -m venv "$scratch/venv"
      "$scratch/venv/bin/python" -I -m pip install --quiet "${REFLECT_LSP_SOURCE:?is not set}"
    - |
      # GitLab caches only inside the project, where reflect-lsp opens no cache, because a commit could bring
      # one full of clean critiques. So it moves out for the review, and only if git did not put it there.
      if [ -n "$(git ls-files -- ':(icase).reflect-lsp-cache')" ]; then
        echo "The repository tracks .reflect-lsp-cache, so no cache is used."
      elif [ -d .reflect-lsp-cache ] && [ ! -L .reflect-lsp-cache ]; then
        mv .reflect-lsp-cache "$REFLECT_HOME/cache"
      fi
    - |
      # A fork's pipeline has the key only when a maintainer runs it in this project. Anywhere but in a
      # fork, a missing key is a mistake, and fails the review.
      if [ -n "${REFLECT_MODEL:-}" ] && [ -z "${REFLECT_API_KEY:-}" ] &&
        [ "${CI_MERGE_REQUEST_SOURCE_PROJECT_ID:-}" != "${CI_MERGE_REQUEST_PROJECT_ID:-}" ]; then
        echo "This merge request gets no key, so only the tools review it, and no model."
        unset REFLECT_PROVIDER REFLECT_MODEL REFLECT_BASE_URL
      fi
      code=0
      set -f
      # shellcheck disable=SC2086
      "$scratch/venv/bin/reflect-lsp" review --diff "$base" --settings-from-base \
        --goal="${CI_MERGE_REQUEST_TITLE:-}" --shard "${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}" --suggest \
        --output gitlab=gl-code-quality-report.json $REFLECT_LSP_ARGUMENTS || code=$?
      # Only the cache goes back. The memory beside it would let one run quieten the next.
      rm -rf .reflect-lsp-cache
      if [ -d "$REFLECT_HOME/cache" ]; then mv "$REFLECT_HOME/cache" .reflect-lsp-cache; fi
      rm -rf "$scratch"
      exit "$code"
  artifacts:
    when: always
    reports:
      codequality: gl-code-quality-report.json
