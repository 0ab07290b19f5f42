"""Builds audit-userspace: the daemon for a guest, upstream's tests, and Debian's packages."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import cache, hostcheck, proc, ui
from auditperf.core.errors import Error
from auditperf.kernel import build, compiling
from auditperf.kernel.checking import Finding
from auditperf.kernel.guest import audit
from auditperf.series import catalog, plan, sources, writing
from auditperf.series.catalog import Series, Step
from auditperf.series.fitting import Files
from auditperf.series.sources import Source

HARDENED = "-O2 -g -fstack-protector-strong -D_FORTIFY_SOURCE=2"
"""As distributions build it."""
SANITIZED = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
# Static libraries, so that a guest needs only the one file. The rest needs no other package.
_CONFIGURE = (
    *("--disable-shared", "--sysconfdir=/etc", "--localstatedir=/var", "--runstatedir=/run"),
    *("--without-python", "--without-python3", "--without-golang", "--with-libcap-ng=no"),
    *("--disable-zos-remote", "--with-arm", "--with-aarch64", "--with-io_uring"),
)
_LIBRARIES = (("common",), ("lib",), ("auparse",), ("audisp", "libdisp.la"), ("src/libev",))
_DAEMON_TARGETS = (*_LIBRARIES, ("src", "auditd"))
# ausearch has functions of the same name as auparse's, which only a shared library allows.
_OWN_FIRST = "LDFLAGS=-Wl,--allow-multiple-definition"
_LAID = "auditperf-files.json"
_VERDICT = re.compile(r"^:test-result: (\w+)", re.M)


def base_for(release: str | None) -> str:
    """The base that has the source of a guest's audit tools."""
    base = f"audit-{audit.stated(release)}" if release else sources.DEFAULT_AUDIT_BASE
    if base not in sources.bases(audit=True):
        raise Error(f"there is no series for {base}; give --audit {', '.join(audit.SUITES)}")
    return base


@dataclass(frozen=True)
class _Tree:
    """A copy of the source, to build in."""

    path: Path
    log: Path

    def run(self, what: str, command: proc.Command) -> str:
        # The generators of tables are built with the same flags, and free nothing.
        quiet = {"ASAN_OPTIONS": "detect_leaks=0"}
        return proc.logged(what, command, self.log, cwd=self.path, env=quiet)

    def make(self, *arguments: str) -> str:
        return self.run("building auditd", ["make", f"-j{os.cpu_count()}", *arguments])

    def configure(self, flags: str, compiler: str = "gcc") -> None:
        hostcheck.require("auditd")
        chosen = (f"CC={compiler}", f"CFLAGS={flags}")
        self.run("autoreconf", ["autoreconf", "--force", "--install"])
        self.run("configuring auditd", ["./configure", *_CONFIGURE, *chosen])

    def make_daemon(self) -> Path:
        for target in _DAEMON_TARGETS:
            self.make("-C", *target)
        return self.path / "src/auditd"


@contextmanager
def _workspace(source: Source, step: Step, flags: str) -> Iterator[_Tree]:
    """Hold the build directory for `flags`, with the tree at `step`."""
    cache.check_for_kbuild()
    name = f"{source.id}-auditd-{cache.digest(flags, *_CONFIGURE)}"
    tree = _Tree(cache.area("build") / name, cache.area("logs") / f"{name}.log")
    files, laid = plan.patched_files(source.path, step.patches), tree.path / _LAID
    with cache.lock(tree.path):
        if not laid.exists():
            shutil.rmtree(tree.path, ignore_errors=True)
            shutil.copytree(source.path, tree.path, symlinks=True)
            with ui.progress(f"configuring {source.base}"):
                tree.configure(flags)
            cache.write(laid, "[]")
        names = sorted({*json.loads(laid.read_bytes()), *files})
        cache.write(laid, json.dumps(names))
        wanted = {name: plan.read(source.path, name) for name in names} | files
        writing.write(tree.path, {n: c for n, c in wanted.items() if plan.read(tree.path, n) != c})
        yield tree


def _key(source: Source, step: Step, *more: str) -> str:
    compiler = build.compiler_version("gcc")
    return cache.digest(source.id, step.digest, compiler, *_CONFIGURE, *more)


def daemon(source: Source, step: Step, flags: str = HARDENED) -> Path:
    """The program auditd. It is for guests: on this machine it would take over the kernel's log."""

    def fill(kept: Path) -> None:
        with (
            _workspace(source, step, flags) as tree,
            ui.progress(f"building auditd, {source.base} {step.name}"),
        ):
            shutil.copy(tree.make_daemon(), kept)

    return cache.entry("programs", f"auditd-{_key(source, step, flags)}", fill) / "auditd"


def describe(source: Source, step: Step) -> dict[str, str]:
    """For a stored result."""
    found = {"base": source.base, "origin": source.origin, "step": step.name}
    return found | {catalog.DIGEST_KEY: step.digest}


def try_compiling(tree: Path, files: Files, compiler: str) -> str:
    """Say that a copy of the user's `tree` compiles with `files`, or why that is not known."""
    log = cache.area("logs") / f"apply-{cache.digest(bytes(tree))}.log"
    with (
        tempfile.TemporaryDirectory(prefix="auditperf-") as directory,
        ui.progress("trying to compile auditd"),
    ):
        copy = _Tree(Path(directory, "audit"), log)
        try:
            shutil.copytree(tree, copy.path, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            copy.configure("-O0 -Werror=implicit-function-declaration", compiler)
            copy.make_daemon()
        except (Error, OSError) as failure:
            return f"NOT COMPILED: the tree could not be prepared here: {failure}"
        writing.write(copy.path, files)
        try:
            copy.make_daemon()
        except Error as failure:
            raise Error(f"with the series, {failure.cause}; nothing was changed", log) from None
    return "compiled and linked auditd"


def _warnings(source: Source, step: Step, touched: Sequence[str]) -> list[str]:
    def compile_again() -> list[str]:
        with _workspace(source, step, HARDENED) as tree, ui.progress(f"compiling {step.name}"):
            tree.make_daemon()
            for name in touched:  # an object that is up to date prints no warning
                if (tree.path / name).exists():
                    (tree.path / name).touch()
            flags = f"CFLAGS={HARDENED} -Wall -Wextra"
            output = "".join(tree.make("-C", *t, flags) for t in _DAEMON_TARGETS)
        return sorted({line for line in output.splitlines() if " warning: " in line})

    return cache.lines("warnings", _key(source, step, *touched), "warnings", compile_again)


def warnings(source: Source, chosen: Series) -> Iterator[Finding]:
    touched = sorted({name for p in chosen.patches for name in p.files if name.endswith(".c")})
    old = _warnings(source, catalog.BASELINE, touched)
    for step in chosen.steps:
        try:
            problems = compiling.new_warnings(old, _warnings(source, step, touched))
        except Error as failure:
            problems = str(failure).splitlines()
        yield Finding("-Wall -Wextra", step.name, problems)


def _verdicts(source: Source, step: Step) -> list[str]:
    """A line for each of upstream's tests."""

    def run() -> list[str]:
        with _workspace(source, step, HARDENED) as tree, ui.progress(f"make check, {step.name}"):
            tree.make(_OWN_FIRST)
            for stale in list(tree.path.rglob("*.trs")):
                stale.unlink()
            # The kernel refuses its audit socket to another user namespace.
            apart = ["unshare", "--user", "--map-current-user"]
            proc.output([*apart, "true"])
            script = f'make -j{os.cpu_count()} -k check {_OWN_FIRST}; echo "status $?"'
            status = tree.run("make check", [*apart, "sh", "-c", script]).splitlines()[-1]
            return [status] + [
                f"{verdict} {path.relative_to(tree.path).with_suffix('')}"
                for path in sorted(tree.path.rglob("*.trs"))
                for verdict in _VERDICT.findall(path.read_text())
            ]

    return cache.lines("outcomes", _key(source, step, "make check"), "verdicts", run)


def upstream_tests(source: Source, step: Step) -> Finding:
    old, new = (_verdicts(source, each) for each in (catalog.BASELINE, step))
    problems = [f"only without the series: {line}" for line in old if line not in new]
    problems += [f"only with the series: {line}" for line in new if line not in old]
    passed = sum(line.startswith("PASS ") for line in new)
    if not passed:
        problems.append("no test passed, so nothing was compared")
    remark = "" if problems else f"the same {passed} of {len(new) - 1} tests pass"
    return Finding("make check", step.name, problems, remark)


def _add_to_package(tree: Path, source: Source, step: Step) -> None:
    """Add the series after Debian's own patches, and give the package a later version."""
    plan.exact_files(source.path, step.patches)
    patches = tree / "debian/patches"
    (patches / "auditperf").mkdir(parents=True)
    with (patches / "series").open("a") as listing:
        for patch in step.patches:
            shutil.copy(patch.path, patches / "auditperf")
            listing.write(f"\nauditperf/{patch.path.name}")
    changelog = tree / "debian/changelog"
    version, date = (
        proc.output(["dpkg-parsechangelog", "-l", changelog, "-S", field]).strip()
        for field in ("Version", "Date")
    )
    suffix = re.sub(r"[^a-z0-9]+", ".", step.name.lower())
    entry = (
        f"audit ({version}+auditperf.{suffix}) UNRELEASED; urgency=medium\n\n"
        f"  * Rebuild with {step.name} of auditperf.\n\n"
        f" -- auditperf <auditperf@localhost.invalid>  {date}\n\n"
    )
    changelog.write_bytes(entry.encode() + changelog.read_bytes())


def debian_packages(source: Source, step: Step) -> list[Path]:
    """Debian's own packages, by Debian's own rules, for the release that this machine runs."""
    if not (source.path / "debian/rules").is_file():
        raise Error("the source has no debian/rules; give the tree that `apt-get source` makes")
    hostcheck.require("dsc")

    def fill(kept: Path) -> None:
        try:
            proc.output(["dpkg-checkbuilddeps"], cwd=source.path)
        except Error as failure:
            raise Error(
                f"{failure.cause}. Install those, and build on the release that has "
                f"audit {source.version}; --base chooses another version"
            ) from None
        tree, log = kept / "audit", cache.area("logs") / f"package-{source.base}.log"
        shutil.copytree(source.path, tree, symlinks=True)
        _add_to_package(tree, source, step)
        # `check` runs upstream's tests, where they cannot reach this machine's kernel.
        options = {"DEB_BUILD_OPTIONS": "nocheck noautodbgsym"}
        with ui.progress(f"making the packages of {source.base} {step.name}"):
            command = ["dpkg-buildpackage", "--build=binary", "--no-sign"]
            proc.logged("dpkg-buildpackage", command, log, cwd=tree, env=options, umask=0o022)
        shutil.rmtree(tree)

    return sorted(cache.entry("audit-packages", _key(source, step, step.name), fill).glob("*.deb"))
