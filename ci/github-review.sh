#!/usr/bin/env bash
# The review step of action.yml, which names the INPUT_ variables.
set -euo pipefail
# shellcheck source=/dev/null
source "$GITHUB_ACTION_PATH/ci/github-python.sh"

export REFLECT_PROVIDER="${INPUT_PROVIDER:-${REFLECT_PROVIDER:-}}"
export REFLECT_MODEL="${INPUT_MODEL:-${REFLECT_MODEL:-}}"
export REFLECT_BASE_URL="${INPUT_BASE_URL:-${REFLECT_BASE_URL:-}}"
export REFLECT_API_KEY="${INPUT_API_KEY:-${REFLECT_API_KEY:-}}"

# Anywhere else a missing key is a mistake, and fails the review.
if [[ -n $REFLECT_MODEL && -z $REFLECT_API_KEY && $WITHOUT_SECRETS == true ]]; then
  unset REFLECT_PROVIDER REFLECT_MODEL REFLECT_BASE_URL
  notice="This pull request gets no secrets, so only the tools review it, and no model."
  echo "::notice title=reflect-lsp::$notice"
  printf '%s\n\n' "$notice" >>"$GITHUB_STEP_SUMMARY"
fi

reports=$(mktemp -d "$RUNNER_TEMP/reflect-lsp/reports-XXXXXX")
arguments=(--format github --output "markdown=$reports/summary.md")
for format in sarif rdjson json; do
  arguments+=(--output "$format=$reports/reflect.$format")
done

option() {
  if [[ -n $2 ]]; then arguments+=("$1=$2"); fi
}
option --diff "$INPUT_BASE"
option --python "$INPUT_PYTHON"
option --fail-on "$INPUT_FAIL_ON"
option --max-tokens "$INPUT_MAX_TOKENS"
option --shard "$INPUT_SHARD"
option --goal "$INPUT_GOAL"
# Only a plain "false" lifts the guard, so a slip in the value leaves it on.
if [[ -n $INPUT_BASE && $INPUT_SETTINGS_FROM_BASE != false ]]; then arguments+=(--settings-from-base); fi
if [[ $INPUT_SUGGEST == true ]]; then arguments+=(--suggest); fi

set -o noglob
# shellcheck disable=SC2206
arguments+=($INPUT_ARGUMENTS --)
while IFS= read -r path; do
  if [[ -n $path ]]; then arguments+=("$path"); fi
done <<<"$INPUT_PATHS"

code=0
"$RUNNER_TEMP/reflect-lsp/venv/bin/reflect-lsp" review "${arguments[@]}" || code=$?

echo "exit-code=$code" >>"$GITHUB_OUTPUT"
for format in sarif rdjson json; do
  if [[ -f $reports/reflect.$format ]]; then echo "$format=$reports/reflect.$format" >>"$GITHUB_OUTPUT"; fi
done
if [[ -f $reports/summary.md ]]; then
  cat "$reports/summary.md"
else
  echo "**reflect-lsp did not review: it exited with $code. The log says why.**"
fi >>"$GITHUB_STEP_SUMMARY"
exit "$code"
