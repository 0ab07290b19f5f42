#!/bin/sh
# Every linter. `make lint` runs this with the tools on PATH.
set -eu
cd "$(dirname "$0")/.."
cache=${AUDITPERF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/auditperf}

ruff check .
ruff format --check --quiet .
mypy --cache-dir "$cache/mypy"
git grep -lzE '^#!.*(/| )(ba)?sh\b|^# shellcheck shell=' -- ':!*.py' ':!*.md' ':!*.patch' |
	xargs -0 shellcheck --external-sources
