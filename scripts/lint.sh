#!/bin/sh
# Every linter. `make lint` runs this with the tools on PATH.
set -eu
cd "$(dirname "$0")/.."
cache=${AUDITPERF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/auditperf}

ruff check .
ruff format --check --quiet .
mypy --cache-dir "$cache/mypy"
lint-imports --no-cache
git grep -lzE '^#!.*(/| )(ba)?sh\b|^# shellcheck shell=' -- ':!*.py' ':!*.md' ':!*.patch' |
	xargs -0 shellcheck --external-sources

# C outside the patches, by the newest base's checkpatch.
git ls-files -z '*.c' '*.h' | xargs -0 python -P scripts/checkpatch_files.py

# The patches and the module: checkpatch, W=1 and sparse. Compiling the other bases after
# every patch is left to `make test-long`.
for series in tuning index records; do
	python -P -m auditperf check --base 5.10 --series "$series"
	python -P -m auditperf check --base 7.3 --series "$series" --quick
done
for base in 5.10 6.1 6.12 7.3; do
	python -P -m auditperf check --base "$base" --series all --quick
done
