"""Reads a bundle that has come back from the bench host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.samples import perfstat

CONTROL = "control"


@dataclass(frozen=True)
class Campaign:
    status: str
    releases: Mapping[str, str]
    """By step, baseline first."""
    planned: Mapping[str, int]
    boots: Mapping[str, Sequence[perfstat.Result]]
    failures: Sequence[str]

    @property
    def baseline(self) -> str:
        return next(iter(self.releases))

    @property
    def results(self) -> list[perfstat.Result]:
        return [result for results in self.boots.values() for result in results]

    @property
    def short(self) -> list[str]:
        """The steps that lack boots."""
        return [step for step, count in self.planned.items() if len(self.boots[step]) < count]

    def values(self, step: str, figure: str) -> list[float]:
        """One for each boot that has the figure."""
        return [value for boot in self.boots[step] if (value := boot.figure(figure)) is not None]


def _pairs(lines: Sequence[str]) -> dict[str, str]:
    return {first: rest for line in lines for first, _, rest in [line.partition(" ")]}


def load(directory: Path) -> Campaign:
    if not (directory / "plan").is_file():
        raise Error(
            f"{directory} is not a campaign: it has no plan."
            " For single runs of perf stat, use `auditperf perf-stat --read`"
        )
    slots = _pairs(perfstat.read_fields(directory / "plan").get("slot", []))
    if not (directory / "state/status").is_file():
        raise Error(
            f"{directory} has not been started (no state/status); copy it back from the bench host"
        )
    status, kernels, log = (
        (directory / "state" / name).read_text("utf-8", "replace").splitlines()
        for name in ("status", "kernels", "log")
    )
    if not "".join(status).startswith(("running", "finished", "aborted", "stopped: ")):
        raise Error(f"{directory / 'state/status'} is damaged: it is no status of campaign.sh")
    releases = _pairs(kernels)
    if set(releases) != set(slots.values()):
        raise Error(
            f"{directory / 'plan'} and state/kernels name different steps:"
            " one is damaged, or has changed since the campaign began"
        )

    boots: dict[str, list[perfstat.Result]] = {step: [] for step in releases}
    for slot, step in slots.items():
        if (path := directory / "results" / slot).is_dir():
            result = perfstat.load(path)
            if (found := result.host["release"]) != releases[step]:
                raise Error(f"{path} was taken on {found}, but {step} is {releases[step]}")
            boots[step].append(result)

    planned = {step: list(slots.values()).count(step) for step in releases}
    failures = [line.partition(" ")[2] for line in log if " failed: " in line]
    campaign = Campaign(" ".join(status), releases, planned, boots, failures)
    subjects = sorted({result.subject for result in campaign.results})
    if not subjects:
        raise Error(f"{directory} has no result yet: {(failures or status)[-1]}")
    if len(subjects) > 1:
        raise Error(f"the boots did not all measure the same thing: {'; '.join(subjects)}")
    return campaign
