"""Holds a series to the kernel's standards: it applies, passes checkpatch, and adds no warning."""

import difflib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from auditperf.core import cache, data, hostcheck, proc
from auditperf.core.arch import ARM64
from auditperf.core.errors import Error
from auditperf.kernel import compiling, kconfig
from auditperf.kernel.compiling import MODULE_OBJECT, Compilation
from auditperf.kernel.kconfig import Profile
from auditperf.series import catalog, git, plan
from auditperf.series.catalog import Patch, Series, Step
from auditperf.series.sources import Source

_CHECKPATCH = "scripts/checkpatch.pl"
_HEADERS = ("include/uapi/linux/audit.h", "kernel/audit.h")
# The config that leaves the least audit code out.
PROFILE = replace(kconfig.VERIFY, name="check")
_COMMON = "CONFIG_MULTIUSER=y\nCONFIG_NET=y\nCONFIG_AUDIT=y\nCONFIG_SMP=y\n"
_SYSCALLS = "CONFIG_AUDITSYSCALL=y\n"


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    problems: Sequence[str] = ()
    remark: str = ""

    def __str__(self) -> str:
        remark = f" ({self.remark})" if self.remark else ""
        head = f"{'FAIL' if self.problems else 'ok':4}  {self.check:14}  {self.subject}{remark}"
        return "\n".join([head, *(f"        {problem}" for problem in self.problems)])


def applies(tree: Path, chosen: Series) -> Finding:
    """Our applier, patch(1) without fuzz and git am all take the series, with one result."""
    try:
        ours = plan.exact_files(tree, chosen.patches)
        with tempfile.TemporaryDirectory() as directory:
            by_patch, by_git = Path(directory, "patch -F0"), Path(directory, "git am")
            for scratch in (by_patch, by_git):
                scratch.mkdir()
                git.copy_files(tree, ours, scratch)
            for patch in chosen.patches:
                proc.output(["patch", "-p1", "-F0", "--force", "-i", patch.path], cwd=by_patch)
            git.Repository.create(by_git, "base").am(chosen.patches)
            problems = [
                f"{scratch.name} and auditperf disagree about {name}"
                for scratch in (by_patch, by_git)
                for name in ours
                if plan.read(scratch, name) != ours[name]
            ]
    except Error as failure:
        problems = str(failure).splitlines()
    return Finding("patch, git am", chosen.name, problems)


def checkpatch(tree: Path, patch: Patch, subject: str) -> Finding:
    """Some of its questions are not about the patch alone. Where the tree answers them, say so."""
    problems, answers = [], []
    for line in complaints(tree, patch.path):
        name = re.search(r":CAMELCASE:.*<(\w+)>", line)
        if name and re.search(
            rb"\b%b\b" % name[1].encode(), b"".join(plan.read(tree, h) or b"" for h in _HEADERS)
        ):
            answers.append(f"{name[1]} is the kernel's own name")
        elif ":FILE_PATH_CHANGES:" in line and _maintained(tree, patch.files):
            answers.append("MAINTAINERS already covers its new files")
        elif ":FILE_PATH_CHANGES:" in line and _adds_only_common_headers(tree, patch.files):
            answers.append("its new header in include/linux is not in MAINTAINERS; ask the list")
        elif ":MACRO_ARG_REUSE:" in line and _at(line, patch).startswith("+#define for_each_"):
            answers.append("an iterator reuses its arguments, as the kernel's own do")
        elif re.search(r":BAD_SIGN_OFF:.*(signature: Assisted-by:|address: 'LLM')", line):
            answers.append("Assisted-by is newer than this checkpatch")
        else:
            problems.append(line)
    return Finding("checkpatch", subject, problems, "; ".join(dict.fromkeys(answers)))


def _at(complaint: str, patch: Patch) -> str:
    """The line of the patch that checkpatch means."""
    found = re.search(r"(\d+): (?:CHECK|WARNING|ERROR):", complaint)
    return patch.path.read_text("utf-8").split("\n")[int(found[1]) - 1] if found else ""


def _adds_only_common_headers(tree: Path, names: Sequence[str]) -> bool:
    return {Path(name).parent for name in names if not (tree / name).exists()} == {
        Path("include/linux")
    }


def _maintained(tree: Path, names: Sequence[str]) -> bool:
    maintainers = (plan.read(tree, "MAINTAINERS") or b"").decode(errors="replace")
    listed = set(re.findall(r"^F:\s*(\S+)", maintainers, re.M)) - {"*", "*/"}
    patterns = [f"{name}*" if name.endswith("/") else name for name in listed]
    new = [name for name in names if not (tree / name).exists()]
    return bool(new) and all(any(fnmatchcase(name, each) for each in patterns) for name in new)


def complaints(tree: Path, path: Path, *options: str) -> list[str]:
    script = tree / _CHECKPATCH
    if not script.is_file():
        raise Error(f"{tree} has no {_CHECKPATCH}")

    def run() -> list[str]:
        command: proc.Command = [
            *("perl", str(script), "--strict", "--no-signoff", "--terse", "--show-types"),
            *("--no-summary", "--color=never", f"--root={tree}", *options, str(path)),
        ]
        # There it keeps its index of the headers, and finds no settings that switch checks off.
        home = cache.area(f"checkpatch/home-{cache.digest(str(tree))}")
        with proc.spawn(command, subprocess.PIPE, cwd=home, env={"HOME": str(home)}) as child:
            text = child.communicate()[0].decode(errors="replace")
        lines = re.findall(r"^.*(?:ERROR|WARNING|CHECK):\w+:.*", text, re.M)
        if child.returncode and not lines:
            raise Error(f"checkpatch failed on {path}: {proc.cause(text)}")
        return [line.replace(f"{path.parent}/", "") for line in lines]

    key = cache.digest(script.read_bytes(), path.name, path.read_bytes(), *options)
    return cache.lines("checkpatch", key, "complaints", run)


def style(source: Source, chosen: Series) -> Iterator[Finding]:
    for step in chosen.steps:
        yield checkpatch(source.path, step.patches[-1], step.name)
    for path in sorted((data.SELFTESTS / "benchmark").glob("*.c")):
        yield Finding("checkpatch", path.name, complaints(source.path, path, "--file"))


def warnings(source: Source, chosen: Series, sparse: str | None) -> Iterator[Finding]:
    label, compilation = "W=1", Compilation(source, PROFILE, ["W=1"])
    if sparse:
        if not (path := shutil.which(sparse)):
            raise Error(f"there is no program {sparse}; install sparse, or give --no-sparse")
        version = proc.output([path, "--version"]).strip()
        both = replace(compilation, flags=["W=1", "C=1", f"CHECK={path}"], tools=[version])
        # After an error sparse prints no more warnings, and kbuild may not run it at all.
        output = both.warnings(catalog.BASELINE, [MODULE_OBJECT])
        if causes := [line for line in output if "error:" in line or "up to date" in line]:
            advice = "--sparse PATH names a newer one; --no-sparse goes without"
            too_old = f"sparse {version} is too old for Linux {source.version}, so it saw nothing"
            yield Finding("sparse", chosen.name, [too_old, causes[0], advice])
        else:
            label, compilation = "W=1, sparse", both

    yield Finding(label, "benchmark module", compilation.added(catalog.BASELINE, [MODULE_OBJECT]))
    for step in chosen.steps:
        if objects := compiling.affected(step, source.path):
            yield Finding(label, step.name, compilation.added(step, objects))
        else:
            yield Finding(label, step.name, remark="it changes no C file")


def has_clang_for(tree: Path) -> bool:
    """An older kernel takes a clang that the newest base refuses."""
    script = tree / "scripts/min-tool-version.sh"
    oldest = "1"
    if script.is_file():
        oldest = proc.output(["sh", script, "llvm"], env={"SRCARCH": "x86"})
    return hostcheck.newest("clang")[0] >= int(oldest.partition(".")[0])


def _without_syscall_audit(source: Source) -> Patch:
    """CONFIG_AUDITSYSCALL has no prompt. It is off only where the CPU does not offer it."""
    name = "arch/x86/Kconfig"
    old = (source.path / name).read_text("utf-8").splitlines(keepends=True)
    new = [line for line in old if not re.match(r"\s*select HAVE_ARCH_AUDITSYSCALL\b", line)]
    path = cache.area("patches") / f"no-auditsyscall-{source.id}.patch"
    cache.write(path, "".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}")))
    return Patch(path)


def portability(source: Source, step: Step, clang: str | None) -> Iterator[Finding]:
    """Compile the audit objects where we build no kernel: other options, compilers and CPUs."""
    # Debian's plain `clang` can be too old for a new kernel while a clang-N is not.
    clang = clang or hostcheck.newest("clang")[1]
    native, off = f"{_COMMON}CONFIG_64BIT=y\n", "# CONFIG_AUDITSYSCALL is not set\n"
    cases = {
        "AUDITSYSCALL=n": Profile("nosyscall", (), settings=native + off),
        clang: Profile("clang", (), compiler=clang, settings=native + _SYSCALLS),
        "i386": Profile("i386", (), variant="i386", settings=_COMMON + _SYSCALLS),
        "arm64": Profile("arm64", (), ARM64, compiler=ARM64.gcc, settings=_COMMON + _SYSCALLS),
    }
    for name, profile in cases.items():
        first = (_without_syscall_audit(source),) if off in profile.settings else ()
        compilation = Compilation(source, profile, baseline=Step("baseline", first))
        try:
            problems = compilation.added(Step(step.name, (*first, *step.patches)))
        except Error as failure:
            problems = str(failure).splitlines()
        yield Finding(name, step.name, problems)
