#!/bin/sh
# Print the bin directory of a virtual environment that has auditperf's dependencies, making
# it first if need be. With --dev it has the test tools too. It lives in the cache, and is
# named by what it holds, so every checkout shares it.
set -eu
top=$(cd "$(dirname "$0")/.." && pwd)
cache=${AUDITPERF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/auditperf}
python=${PYTHON:-python3}

fail() {
	echo "auditperf: error: $*" >&2
	exit 1
}

if ! "$python" -c 'import ensurepip' 2>/dev/null; then
	command -v apt-get >/dev/null || fail "Python 3.11 or later is needed, with its venv module"
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	echo "installing python3-venv ..." >&2
	{ $sudo apt-get -qq update && $sudo apt-get -qq install python3-venv; } >&2 ||
		fail "could not install python3-venv"
fi
"$python" -c 'import tomllib' 2>/dev/null ||
	fail "$python is older than 3.11; set PYTHON to a newer one"

needs=$("$python" - "$top/pyproject.toml" "${1:-}" <<'END'
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
dev = project["optional-dependencies"]["dev"] if sys.argv[2] == "--dev" else []
print(*project["dependencies"], *dev, sep="\n")
END
)
venv=$cache/venvs/$({ echo "$needs" && "$python" -VV; } | sha256sum | cut -c1-16)

mkdir -p "$cache/venvs" "$cache/logs"
exec 9>"$venv.lock"
flock 9

contents() {
	find "$venv/" -name __pycache__ -prune -o ! -type d ! -name contents -printf '%P %s\n' |
		LC_ALL=C sort
}

# Whether every file that was installed is still there, at its size.
whole() {
	[ -e "$venv/ready" ] && [ -x "$venv/bin/python" ] || return
	[ -e "$venv/contents" ] || contents >"$venv/contents"
	[ -s "$venv/contents" ] && [ -z "$(contents | LC_ALL=C comm -13 - "$venv/contents")" ]
}

if ! whole; then
	echo "installing Python packages ..." >&2
	log=$cache/logs/venv.log
	{ "$python" -m venv --clear "$venv" && echo "$needs" >"$venv/needs.txt" &&
		"$venv/bin/python" -m pip install -r "$venv/needs.txt"; } >"$log" 2>&1 ||
		fail "installing Python packages failed: $(grep . "$log" | tail -n 1)
log: $log"
	contents >"$venv/contents"
	touch "$venv/ready"
fi
(cd "$venv/bin" && pwd)
