#!/usr/bin/env bash
# The comment step of action.yml, which names the INPUT_ variables.
set -euo pipefail
# shellcheck source=/dev/null
source "$GITHUB_ACTION_PATH/ci/github-python.sh"

name=$INPUT_COMMENT_NAME
reports=()
# Reviews that one job posts, for other paths or in other legs of a matrix, must not resolve each other's threads.
parts=()
if [[ $INPUT_PATHS != . ]]; then parts+=("--part=$INPUT_PATHS"); fi
if [[ ${MATRIX_INDEX:-0} != 0 ]]; then parts+=("--part=$MATRIX_INDEX"); fi
if [[ -n $INPUT_REPORTS ]]; then
  shards=${INPUT_SHARDS:-1}
  if [[ -d $INPUT_REPORTS ]]; then
    while IFS= read -r -d '' report; do
      reports+=("$report")
    done < <(find "$INPUT_REPORTS" -type f -name '*.json' -print0 | sort -z)
  fi
else
  shards=1
  if [[ -n $OWN_REPORT ]]; then reports+=("$OWN_REPORT"); fi
  shard=${INPUT_SHARD// /}
  if [[ -n $shard && $shard != 1/1 ]]; then
    if [[ -n $name ]]; then name+="-shard-$shard"; else parts+=("--part=shard-$shard"); fi
  fi
fi

exec "$RUNNER_TEMP/reflect-lsp/venv/bin/reflect-lsp" comment --shards="$shards" --name="$name" \
  ${parts[@]+"${parts[@]}"} -- ${reports[@]+"${reports[@]}"}
