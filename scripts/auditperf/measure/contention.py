"""The suite `contention`: audit_contend on two real CPUs, in User-Mode Linux."""

from collections.abc import Iterator
from dataclasses import replace

from auditperf.build import kconfig
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.guest import places
from auditperf.guest.job import Job, Outcome
from auditperf.guest.machine import LINE_FD
from auditperf.measure.methods import UML
from auditperf.measure.workload import Workload, environment, helper
from auditperf.samples.workloads import Run, Sample

_CPUS = 2
_TURN = (
    f"printf . >&{LINE_FD}; head -c1 <&{LINE_FD} >/dev/null\n"
    f"audit_contend -p {_CPUS} -n 500 -r 8 {places.OUTSIDE} >>/out/runs\n"
)
_TURNS = 5


def check(workload: Workload) -> None:
    if "config SMP" not in (workload.setting.builder.source.path / "arch/um/Kconfig").read_text():
        raise Error("--suite contention needs User-Mode Linux with SMP, which 7.3 has")
    if int(hostcheck.describe()["cpus"]) < _CPUS:
        raise Error(f"--suite contention needs {_CPUS} CPUs")


def measure(workload: Workload) -> Run:
    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        lines = [line.split(":") for line in outcome.read("runs").splitlines()]
        for kind in dict.fromkeys(name for name, _ in lines):
            runs = [float(ns) for name, rest in lines if name == kind for ns in rest.split()]
            yield Sample(step, list(runs), state, kind)

    state = environment()
    cmdline = (*UML.cmdline, f"ncpus={_CPUS}", "seccomp=on")
    job = Job(_TURN * _TURNS, programs=[helper("audit_contend")], cmdline=cmdline, cpus=_CPUS)
    method = replace(UML, profile=kconfig.UML_SMP)
    return workload.measure("contention", method, lambda step: workload.for_step(job, step), read)
