#!/usr/bin/env bash
# The comment step of action.yml, which names the INPUT_ variables.
set -euo pipefail

name=$INPUT_COMMENT_NAME
reports=()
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
  # A shard that posts by itself would otherwise resolve the threads of the others.
  shard=${INPUT_SHARD// /}
  if [[ -n $shard && $shard != 1/1 ]]; then name="${name:+$name-}shard-$shard"; fi
fi

exec "$RUNNER_TEMP/reflect-lsp/venv/bin/reflect-lsp" comment --shards="$shards" --name="$name" \
  -- ${reports[@]+"${reports[@]}"}
