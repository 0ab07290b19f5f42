"""Words that a workload's tables and plots share, so that both say what their figures are."""

from auditperf.samples.records import KINDS
from auditperf.samples.workloads import Environment, Run


def counted(run: Run) -> bool:
    return run.method in KINDS and KINDS[run.method].exact


def size(kb: int) -> str:
    return f"{kb / 1024:g} MB" if kb >= 1024 else f"{kb} KB" if kb else "0"


def subject(run: Run) -> str:
    return f"{run.rules} on Linux {run.base}" if run.base else run.rules


def rate(run: Run) -> str:
    return "syscalls in a billion instructions" if counted(run) else "syscalls a second on one CPU"


def how(run: Run) -> str:
    if counted(run):
        return "Counted instructions, not time: a count cannot see caches, whatever the working set"
    cpu = run.host.get("cpu") or run.samples[0].environment["cpu"]
    return f"Timed{KINDS[run.method].place if run.method in KINDS else ''} on {cpu}"


def state(environment: Environment) -> str:
    words = {True: "on", False: "off", None: "unknown"}
    pti, pcid = (words[None if (v := environment[k]) is None else bool(v)] for k in ("pti", "pcid"))
    used = " and in use" if environment["huge_kb"] else ", none in use"
    huge = f"transparent huge pages {environment['thp']}{used}"
    return f"{environment['cpu']}: PTI {pti}, PCID {pcid}, {huge}."
