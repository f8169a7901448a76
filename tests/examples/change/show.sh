#!/bin/sh
# Commits this folder to a throw-away repository, makes a change there, and reviews it. $1 is the reviewer.
set -eu
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cp "$(dirname "$0")"/*.py "$project"
cd "$project"
git init --quiet
git add .
git -c user.name=demo -c user.email=demo@example.invalid commit --quiet --no-gpg-sign --no-verify --message "Sell tea"
git show HEAD:prices.py | sed 's/PRICES.get(name, 0)/PRICES[name]/' >prices.py
git --no-pager diff --unified=1 | tail -n +3
echo
"$1" review --diff HEAD --run
