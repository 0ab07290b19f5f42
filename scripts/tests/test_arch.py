"""Choosing an architecture, what is refused on arm64, and arm64 guests."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from auditperf import rulefile
from auditperf.bench import plugin, profile
from auditperf.commands import bench, explain
from auditperf.core import data, hostcheck
from auditperf.core.arch import ARCHES, ARM64, X86_64
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import audit, job, programs, watchdog
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.rules import ranking
from auditperf.series import catalog, sources
from auditperf.verify import builds, cases, user_rules
from test_core_build import KBUILD
from test_core_host import install  # noqa: F401
from tiny_kernel import FILES, auditperf, failure, make_tree

CONFIGS = {
    "arm64": "# Linux/arm64 6.12.0 Kernel Configuration\nCONFIG_AUDIT=y\n",
    "bare-arm64": "\ufeffCONFIG_ARM64=y\r\nCONFIG_AUDIT=y\r\n",
    "x86": "# Linux/x86 6.12.0 Kernel Configuration\nCONFIG_AUDIT=y\n",
    "el-arm64": "# arm64\r\nCONFIG_AUDIT=y\r\n",
    "defconfig": "CONFIG_AUDIT=y\n",
}
IMAGE = """
Image:
\tmkdir -p $(O)/arch/arm64/boot
\techo $(ARCH) $(CROSS_COMPILE) $(CC) >$(O)/arch/arm64/boot/Image
\ttouch $(O)/vmlinux $(O)/System.map
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hostcheck, "require", lambda *_, **__: None)
    monkeypatch.setattr(audit, "default", lambda: "4")
    for name, text in CONFIGS.items():
        Path(name).write_text(text, "utf-8")
    Path("a.rules").write_text("-a always,exit -F arch=aarch64 -S sethostname\n")
    make_tree(tmp_path / "linux", {"Makefile": FILES["Makefile"] + KBUILD + IMAGE, "dropped": ""})


@pytest.mark.parametrize(
    ("config", "option", "chosen"),
    [
        (None, None, X86_64),
        (None, "arm64", ARM64),
        ("arm64", None, ARM64),
        ("bare-arm64", None, ARM64),
        ("el-arm64", None, ARM64),
        ("x86", None, X86_64),
        ("defconfig", None, X86_64),
        ("defconfig", "arm64", ARM64),
    ],
)
@pytest.mark.usefixtures("files")
def test_the_option_or_the_config_chooses_and_the_command_says_which(config, option, chosen):
    request = bench.Request(config=config and Path(config), arch=option)
    assert request.architecture() == chosen
    assert ("--arch arm64" in request.command_line("bench", [])) == (chosen == ARM64)


@pytest.mark.usefixtures("files")
def test_an_arm64_kernel_is_cross_compiled_and_named(install):  # noqa: F811
    install(ARM64.gcc, "echo a cross compiler")
    builder = bench.Request(source=Path("linux"), config=Path("arm64").resolve()).builder()
    kernel = builder.build(catalog.BASELINE, kconfig.BENCH)
    assert kernel.image.read_text() == "arm64 aarch64-linux-gnu- aarch64-linux-gnu-gcc\n"
    assert kernel.has("SERIAL_AMBA_PL011")
    assert {"arch": "arm64", "compiler": "a cross compiler"}.items() <= kernel.describe().items()
    assert "arch" not in replace(kernel, profile=kconfig.BENCH).describe()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("build --config x86", "is a config for x86-64, but --arch is arm64"),
        ("build --cc /usr/bin/gcc", "compiles for x86_64-.*, not arm64"),
        ("build --profile uml", "User-Mode Linux runs on this machine's own CPU"),
        ("build --profile stress", "the profile stress"),
        ("bench --method uml", "--method uml times this machine's own CPU"),
        ("bench --method kvm", "--method kvm times"),
        ("bench --audit host", "auditctl is this machine's"),
        ("bench --suite calls --syscall stat-btrfs --rules a.rules", "needs btrfs"),
        ("explain a.rules --this-host", "the rules are this machine's own"),
        ("explain a.rules --rewrite b.rules", "--rewrite knows only the syscalls of x86-64"),
        ("verify --rules a.rules --against a.rules", "--against knows only"),
        ("verify --parts races,stress", "the part stress"),
        ("verify --series daemon", "auditd is built with this machine's own libraries"),
        ("package --step baseline --profile bench --format deb", "own packaging tools"),
        ("run true", "run gives the guest this machine's own programs"),
        ("workloads", "workloads runs this machine's own programs"),
        ("analyze", "analyze reads x86 code"),
        ("perf-stat --guest baseline", "this machine's own perf"),
    ],
)
@pytest.mark.usefixtures("files")
def test_what_cannot_work_is_refused_before_any_build(command, cause, capsys, monkeypatch):
    monkeypatch.setattr(build, "workspace", lambda *_: pytest.fail("it went on to build"))
    name, *rest = command.split()
    common = ["--base", "5.10", "--source", "linux", "--arch", "arm64"]
    assert re.search(cause, failure(capsys, name, *common, *rest)[0])


def test_a_rule_file_that_names_only_aarch64_is_priced_there():
    def chosen(*machines, **options):
        text = "".join(f"-a always,exit -F arch={name} -S kill\n" for name in machines)
        request = explain.Request(file=Path("a"), **options)
        return explain._for_arch_of(rulefile.from_text("a", text), request).arch

    assert chosen("b32", "aarch64") == "arm64"
    assert chosen("aarch64", arch="x86-64") == "x86-64"
    assert {chosen("b64"), chosen("aarch64", "x86_64"), chosen("aarch64", this_host=True)} == {None}


def test_each_architecture_has_its_own_settings_and_build_directory():
    ours, theirs = (
        replace(kconfig.PRODUCTION, arch=arch, compiler="clang") for arch in ARCHES.values()
    )
    names = ("IA32_EMULATION", "X86_MPPARSE", "COMPAT", "ARM64_PTR_AUTH")
    for kind, expected in ((ours, "yynn"), (theirs, "nnyy")):
        wanted = kconfig.options(kind.wanted())
        assert "".join(wanted.get(f"CONFIG_{name}", "n") for name in names) == expected
    assert ours.directory != theirs.directory


def test_qemu_is_that_of_the_kernel():
    words = Qemu("icount").command(
        SimpleNamespace(image="image", arch=ARM64, profile=kconfig.BENCH), Job("")
    )
    cmdline = words[words.index("-append") + 1]
    assert Path(words[0]).name == "qemu-system-aarch64"
    assert {"virt,gic-version=3", ARM64.cpu, "-icount"} <= set(words)
    assert "console=ttyAMA0" in cmdline
    assert "tsc" not in cmdline


def test_a_program_of_this_machine_does_not_go_into_an_arm64_guest(monkeypatch):
    monkeypatch.setattr(programs, "_packaged", lambda *_: Path("/etc/passwd"))
    with pytest.raises(Error, match=r"this machine's own python.*not for arm64"):
        job.guest_files(
            Job("", programs=[Path(sys.executable)]), replace(kconfig.BENCH, arch=ARM64)
        )


@pytest.mark.parametrize(
    ("arch", "listing"),
    [
        (X86_64, "RAX=1 RBX=2\nRIP=3 RFL=00000{} [-------] CPL=0 HLT=0\n"),
        (ARM64, " PC=1 X00=2\nX29=3  SP=4\nPSTATE=60000{} -ZC- EL1h\n"),
    ],
)
def test_a_cpu_that_masks_interrupts_does_not_count_as_running(arch, listing):
    masked, running = ("0c5", "205")
    text = listing.format(masked) + listing.format(running)
    (found,) = re.findall(arch.running, text, re.M | re.S)
    assert found.endswith(running)
    assert masked not in found


def test_no_call_that_would_never_return_is_made():
    calls = {arch: set(user_rules.every_syscall(arch)) for arch in ARCHES.values()}
    clone, openat = (f"fork {number} -1 -1 -1 -1" for number in (220, 56))
    assert clone in calls[X86_64] - calls[ARM64]
    assert openat in calls[ARM64] - calls[X86_64]


def table(name, *abis):
    lines = (sources.get("7.3").path / name).read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if line[:1].isdigit())
    return {row[2]: int(row[0]) for row in rows if row[1] in abis}


@pytest.mark.guest
def test_our_syscall_numbers_are_the_kernels():
    tables = [
        table("arch/x86/entry/syscalls/syscall_64.tbl", "common", "64"),
        table("arch/x86/entry/syscalls/syscall_32.tbl", "i386"),
        table("scripts/syscall.tbl", "common", "64", "renameat"),
        table("arch/arm64/tools/syscall_32.tbl", "common"),
    ]
    ours = [numbers for arch in ARCHES.values() for numbers in arch.syscalls.values()]
    names = set().union(*ours)
    assert ours == [{name: each[name] for name in names & each.keys()} for each in tables]

    text = (data.SELFTESTS / "audit_records/names.c").read_text("utf-8")
    rows = re.findall(r'"(\w+)", \{ (\d+), (\d+) \}, \{ (\d+), (\d+) \}', text)
    stand_ins = re.findall(r'"(\w+)", \{ [A-Z]', text)
    for name, *numbers in rows:
        pairs = zip(map(int, numbers), tables, strict=True)
        assert all(each.get(name, number) == number for number, each in pairs), name
    assert stand_ins == [name for name, *_ in rows if name in tables[0].keys() - tables[2].keys()]


def arm64(kind):
    return build.Builder(sources.get("7.3"), ARM64.gcc, arch=ARM64).profile(kind)


@pytest.fixture(scope="module")
def production():
    return build.build(sources.get("7.3"), catalog.BASELINE, arm64(kconfig.PRODUCTION))


@pytest.mark.guest
@pytest.mark.long
def test_the_records_are_the_same_on_arm64(capsys):
    options = ["--base", "7.3", "--arch", "arm64", "--series", "all"]
    assert auditperf("verify", *options) == 0
    assert "; 1 skipped for want of btrfs\n" in capsys.readouterr().out


@pytest.mark.guest
@pytest.mark.long
def test_a_32_bit_call_is_made_with_its_arguments():
    kernel = builds.build_with_hold(sources.get("7.3"), catalog.BASELINE, arm64(kconfig.VERIFY))
    case = cases.Case("one", ("-a always,exit -F arch=b32 -S open", 'b32 open "none" 2 8'))
    text = cases.run(kernel, [case]).transcripts[0].text.decode()
    assert re.search(r"arch=40000028 syscall=5 .*exit=-2 a0=\w+ a1=2 a2=8 ", text)
    assert 'name="none"' in text
    assert "\nresult 2 -2\n" in text


KNOWN = r"""
#include "marks.h"
int main(void)
{
    static long word;

    MARK(MARK_ARM);
    for (int i = 0; i < 5; i++)
        asm volatile(".arch armv8.3-a\n" MARK_ASM(MARK_BEGIN)
                 "mov x1, 10\n 1: ldadd x1, x2, [%0]\n tbz x1, 0, 2f\n ldapr x2, [%0]\n"
                 "2: subs x1, x1, 1\n b.ne 1b\n cas x1, x2, [%0]\n bl 3f\n b 4f\n 3: ret\n"
                 "4:" MARK_ASM(MARK_END) : : "r"(&word) : "x1", "x2", "x30", "cc");
}
"""


@pytest.mark.guest
@pytest.mark.long
def test_the_plugin_knows_arm64s_branches_and_atomics(production, tmp_path):
    (tmp_path / "known.c").write_text(KNOWN)
    files = [tmp_path / "known.c", plugin.C / "marks.h"]
    program = programs.ours("known", files, ["-iquote", str(plugin.C)])
    outcome = plugin.machine([]).cached(production, Job("known", programs=[program]))
    found = plugin.total(plugin.typical(plugin.traces(outcome))[0].values())
    assert found.instructions == 1 + 10 * 4 + 5 + 4
    assert (found.branches, found.taken, found.locked) == (20 + 3, 5 + 9 + 3, 10 + 1)


@pytest.mark.guest
@pytest.mark.long
def test_the_guests_counter_and_the_plugin_agree_on_arm64(production):
    rules = rulefile.from_text("mine", "-a always,exit -F arch=b64 -S getpid -F uid=7\n")
    call = profile.measure(production, rules, ["getpid"], ())[0]["getpid"]
    costs = ranking.count_lines(production, rules, 1000)[0]
    added = call.audited.total.instructions - call.unaudited.total.instructions
    assert costs.fixed["getpid"] + costs.lines[0].tested["getpid"] == added > 100
    assert ranking.inspect(production, rules, ["openat"]).numbers == {"openat": 56}


@pytest.mark.guest
@pytest.mark.long
def test_an_arm64_guest_is_stopped_only_once_it_does_no_work(production, monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 5)
    busy = "timeout 12 sh -c 'while :; do i=$((i + 1)); done'; true"
    assert Qemu().run(production, Job(busy)).status == 0
    with pytest.raises(Error, match="only wait or spin"):
        Qemu().run(production, Job("sleep 1000"))
