"""Tells whether a stored result was taken with the code that its patches change today."""

from collections.abc import Iterable, Mapping

from auditperf.source import series, sources
from auditperf.source.series import BASELINE, Step, StepName

KEY = "patches"
"""Holds the digest of its step, in what a result records about a kernel."""


def _fault(kernel: Mapping[str, str]) -> str | None:
    base = kernel.get("base", "")
    name = StepName.parse(kernel.get("step", ""))
    if not kernel.get(KEY):
        return "The result has no digest of the patches of {}, so it cannot be shown current."
    if base not in sources.bases() or name.series not in series.names(base) or not name.count:
        return "auditperf does not ship {}, so it cannot show that those figures are current."
    if kernel[KEY] != Step(str(name), series.load(base, name.series).patches[: name.count]).digest:
        return "The result is stale: the patches of {} now change other code. Measure again."
    return None


def doubts(kernels: Iterable[Mapping[str, str]]) -> list[str]:
    """A sentence for each reason why a result of these kernels is not known to be current."""
    steps: dict[str, dict[str, None]] = {}
    for kernel in kernels:
        if kernel.get("step") != BASELINE.name and (fault := _fault(kernel)):
            steps.setdefault(fault, {})[kernel.get("step", "an unnamed step")] = None
    return [fault.format(", ".join(names)) for fault, names in steps.items()]
