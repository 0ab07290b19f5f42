"""What the suites of `workloads` share: their guests, audit_rate's output, and their labels."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from auditperf.bench import engine
from auditperf.bench.engine import ICOUNT, UML, Choices, KernelJob, Method, Testbed
from auditperf.bench.probes import SPARE_HARNESS
from auditperf.bench.result import (
    BASELINE,
    CONTROL,
    ENVIRONMENT_KEYS,
    KINDS,
    NO_CONTEXT,
    STUDY_RULES,
    WORK,
    Environment,
    Result,
    Sample,
    count_case,
)
from auditperf.core import data, decoding, hostcheck, proc
from auditperf.core.decoding import Positive, require
from auditperf.core.errors import Error
from auditperf.kernel import auditd
from auditperf.kernel.guest import loader, programs, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import Uml
from auditperf.series import catalog

DIRECTORY = data.PACKAGE / "workloads"
_ENVIRONMENT_ONLY = ("--working-set", "0", "--steps", "0", "--budget", "1", "--runs", "1")
SAVE_ENVIRONMENT = f"audit_rate {shlex.join(_ENVIRONMENT_ONLY)} >/out/environment\n"
HOST = "host"
"""The method of a run that was brought in from files."""
AUDIT_LOG = "/var/log/audit/audit.log"
# auditd returns once it is ready. It drops what it has not read when told to stop, so it first gets
# a second, which is 10^9 instructions. In these guests it can leave its pid file behind.
_WITH_AUDITD = """\
mkdir -p /var/log/audit; ln -sf /run /var/run; rm -f /var/log/audit/*; auditd -s nochange
auditctl -b 8192 {add} >/dev/null
{script}{delete}sleep 1; while killall -q auditd; do sleep 1; done; rm -f /run/auditd.pid
"""
# The default auditd.conf wants 75 MB free and the group adm. A lookup reads past system accounts.
_AS_SHIPPED = """\
mkdir -p /var/log/audit /etc/audit/plugins.d /run/audit; truncate -s 200M /log.image
/usr/local/bin/mke2fs -q -t ext4 -b 4096 -N 64 -E lazy_itable_init=0,lazy_journal_init=0 /log.image
losetup /dev/loop7 /log.image; mount -t ext4 /dev/loop7 /var/log/audit; echo adm:x:4: >>/etc/group
for id in $(seq 100 120) 1000; do
	echo user$id:x:$id:$id::/home/user$id:/bin/sh >>/etc/passwd; echo user$id:x:$id: >>/etc/group
done
rmdir /var/log/audit/lost+found
"""
_WITH = " + "
ON_TWO_CPUS = (*UML.cmdline, "ncpus=2", "seccomp=on")

Reader = Callable[[Sample, Outcome], Iterable[Sample]]
"""Fills in copies of a boot's blank sample from what the boot left."""


def helper(name: str) -> Path:
    return programs.compile_c(name, [DIRECTORY / f"{name}.c"])


def blank(step: str, method: str = HOST, case: str = "") -> Sample:
    return Sample(method, step, 0, "", case, "", None, step != NO_CONTEXT, WORK, [])


@dataclass(frozen=True)
class _Line:
    """As audit_rate prints it."""

    working_set_kb: int
    steps: int
    calls: Positive
    ns: Annotated[list[Positive], Meta(min_length=1)]
    cpu: str
    pti: bool | None
    pcid: bool | None
    thp: str
    huge_kb: int | None


def parse(sample: Sample, text: str, origin: Path = Path("audit_rate's output")) -> list[Sample]:
    """A copy of `sample` for each line."""
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.lstrip().startswith("{"):  # The kselftest may have spoken first.
            continue
        where = f"{origin}: line {number}"
        raw = decoding.decode(line, _Line, where, "audit_rate's figures")
        runs = [round(ns / raw.calls, 2) for ns in raw.ns]
        environment = {key: getattr(raw, key) for key in ENVIRONMENT_KEYS}
        point = replace(sample, working_set_kb=raw.working_set_kb, steps=raw.steps)
        found.append(replace(point, runs=runs, environment=environment))
    if not found:
        raise Error(f"{origin} holds no line from audit_rate")
    return found


def on_host(arguments: Sequence[str]) -> list[Sample]:
    return parse(blank(HOST), proc.output([helper("audit_rate"), *arguments]))


def with_auditd(rule: str, script: str) -> str:
    """`script`, with auditd running and one more exit rule, if `rule` has its fields."""
    add, delete = (
        (f"-a always,exit {rule}", f"auditctl -d always,exit {rule}\n") if rule else ("", "")
    )
    return _WITH_AUDITD.format(add=add, script=script, delete=delete)


def equip_auditd(job: Job) -> Job:
    return replace(
        job,
        files={"/etc/audit/auditd.conf": DIRECTORY / "auditd.conf", **job.files},
        audit_tools=[*job.audit_tools, "auditd", "auditctl"],
    )


def as_shipped(job: Job, testbed: Testbed) -> Job:
    """Like equip_auditd(), but with the auditd.conf of the daemon's source, and a log on ext4."""
    files = {"/etc/audit/auditd.conf": testbed.daemon_source().path / "init.d/auditd.conf"}
    tools = [*job.programs, programs.find("mke2fs", "e2fsprogs")]
    return equip_auditd(replace(job, script=_AS_SHIPPED + job.script, files=files, programs=tools))


def require_daemon(testbed: Testbed, _choices: Choices) -> None:
    if not testbed.daemons:
        raise Error(f"this suite needs a series for auditd, as in --series all {catalog.DAEMON}")


def require_two_cpus(testbed: Testbed, suite: str) -> None:
    if "config SMP" not in (testbed.builder.source.path / "arch/um/Kconfig").read_text():
        raise Error(f"--suite {suite} needs User-Mode Linux with SMP, which 7.3 has")
    if int(hostcheck.describe()["cpus"]) < 2:
        raise Error(f"--suite {suite} needs 2 CPUs")


def with_daemon(kernel: str, daemon: str) -> str:
    return f"{kernel}{_WITH}{daemon}"


def kernel_of(step: str) -> str:
    """A sample's step is that of a kernel, or `KERNEL + DAEMON`."""
    return step.partition(_WITH)[0]


def _with_daemons(testbed: Testbed, jobs: Sequence[KernelJob]) -> list[KernelJob]:
    """Each job that runs auditd, once with each build of it. The unpatched one is built alike."""
    using = [e for e in jobs if "auditd" in e.job.audit_tools and e.name != NO_CONTEXT]
    if not (using and testbed.daemons):
        return list(jobs)
    source, found = testbed.daemon_source(), [each for each in jobs if each not in using]
    for step in (catalog.BASELINE, *testbed.daemons):
        program = auditd.daemon(source, step)
        about = using[0].kernel.describe() | auditd.describe(source, step)
        testbed.booted[f"{source.base} {step.name}"] = about | {"version": source.version}
        for each in using:
            if step.patches and each.name == CONTROL:
                continue
            name = with_daemon(each.name, step.name) if step.patches else each.name
            job = replace(each.job, programs=[*each.job.programs, program])
            found.append(KernelJob(name, each.kernel, job))
    return found


def case(choices: Choices) -> str:
    return choices.rules.name if choices.rules else count_case(STUDY_RULES)


def audited(job: Job, choices: Choices) -> Job:
    """`job` inside the kselftest, which proves that it is audited."""
    words = ["audit_bench", "--live"] if choices.rules else ["audit_bench"]
    if choices.loginuid is not None:
        words.append(f"--loginuid={choices.loginuid}")
    script = shlex.join([*words, "--exec", "sh", "-ec", job.script])
    job = replace(job, script=script, programs=[selftest.program(), *job.programs])
    if choices.rules is None:
        return job
    return loader.under(choices.rules, replace(job, script=SPARE_HARNESS + script))


def for_step(job: Job, choices: Choices, step: str) -> Job:
    """For NO_CONTEXT audit is never enabled, so that no process of `job` gets a context."""
    if step != NO_CONTEXT:
        return audited(job, choices)
    job = replace(job, script=f"set -e\n{job.script}")
    if choices.rules is None:
        return job
    return loader.equip(replace(job, script=loader.LOAD + job.script), choices.rules)


def collect(
    suite: str,
    testbed: Testbed,
    choices: Choices,
    method: Method,
    job: Callable[[str], Job],
    read: Reader,
) -> Result:
    """Boot `job` on every step, and on the baseline with no audit context.

    Unless `read` finds the environment itself, a job under QEMU starts with SAVE_ENVIRONMENT.
    """
    testbed = replace(testbed)
    kernels = testbed.kernels(method)
    kernels = {NO_CONTEXT: kernels[BASELINE], **kernels}
    jobs = [KernelJob(step, built, job(step)) for step, built in kernels.items()]
    jobs = _with_daemons(testbed, jobs)
    # User-Mode Linux runs on the host's page tables, so the host's state is what counts.
    state = on_host(_ENVIRONMENT_ONLY)[0].environment if isinstance(method.machine, Uml) else {}
    samples: list[Sample] = []
    for number, index, outcome in testbed.run(suite, method, jobs):
        sample = blank(jobs[index].name, method.name, case(choices))
        sample = replace(sample, boot=number, taken=engine.taken(outcome))
        if (outcome.out / "environment").exists():
            state = parse(sample, outcome.read("environment"))[0].environment
        samples += read(replace(sample, loginuid=choices.loginuid, environment=state), outcome)
        if choices.rules:
            testbed.loaded(choices.rules, outcome)
    order = [each.name for each in jobs]
    return testbed.result(suite, sorted(samples, key=lambda s: order.index(s.step)))


def require_same_points(result: Result) -> None:
    points = {(s.program, s.working_set_kb, s.steps) for s in result.samples}
    for step in result.distinct("step"):
        own = {(s.program, s.working_set_kb, s.steps) for s in result.select(step=step)}
        require(own == points, f"{step} lacks a measurement that another kernel has")


def counted(result: Result) -> bool:
    return result.samples[0].method == ICOUNT.name


def size(kb: int) -> str:
    return f"{kb / 1024:g} MB" if kb >= 1024 else f"{kb} KB" if kb else "0"


def subject(result: Result) -> str:
    first = result.samples[0]
    rules = first.case if first.loginuid is None else f"{first.case}, login uid {first.loginuid}"
    return f"{rules} on Linux {result.linux}" if result.base else rules


def rate_label(result: Result) -> str:
    return (
        "syscalls in a billion instructions" if counted(result) else "syscalls a second on one CPU"
    )


def how(result: Result) -> str:
    if counted(result):
        return "Counted instructions, not time: a count cannot see caches, whatever the working set"
    method = result.samples[0].method
    cpu = result.host.get("cpu") or result.samples[0].environment["cpu"]
    return f"Timed{KINDS[method].place if method in KINDS else ''} on {cpu}"


def state(environment: Environment) -> str:
    words = {True: "on", False: "off", None: "unknown"}
    pti, pcid = (words[None if (v := environment[k]) is None else bool(v)] for k in ("pti", "pcid"))
    used = " and in use" if environment["huge_kb"] else ", none in use"
    huge = f"transparent huge pages {environment['thp']}{used}"
    return f"{environment['cpu']}: PTI {pti}, PCID {pcid}, {huge}."
