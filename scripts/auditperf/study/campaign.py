"""Interleaved reboots of a bench host: the bundle that plans them, and the report of its results.

The boot is the unit of the report: each gives one value of each figure.
"""

import random
import re
import shutil
import stat
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from auditperf.bench import comparison, plots
from auditperf.bench.comparison import CONFIDENCE, Row
from auditperf.bench.result import FORMAT
from auditperf.core import data, ui
from auditperf.core.document import Document, Plot, Section, Table, printable
from auditperf.core.errors import Error
from auditperf.kernel.guest import programs, selftest
from auditperf.series import writing
from auditperf.study import perf

RETRIES = 2
MAX_SLOTS = 9999
# The scripts split these at spaces, and look for the release in /boot.
_NAME = re.compile(r"[A-Za-z0-9][\w./+-]*", re.A)
_RELEASE = re.compile(r"\*?[\w.+~-]+", re.A)


@dataclass(frozen=True)
class Schedule:
    kernels: Sequence[tuple[str, str]]
    """Each step's name and release, baseline first. A release may begin with *."""
    boots: int
    """For each step."""
    settle: int = 60
    repeats: int = 5
    events: str = ""
    arguments: Sequence[str] = ()
    max_boots: int | None = None

    def check(self) -> None:
        names = [name for name, _ in self.kernels]
        for name, release in self.kernels:
            if not _NAME.fullmatch(name):
                raise Error(f"{name!r} cannot name a step: use letters, digits and . / + - _")
            if not _RELEASE.fullmatch(release):
                raise Error(f"{release!r} is not a kernel release, as uname -r prints it")
            if names.count(name) > 1:
                raise Error(f"two steps are named {name}")
        if self.boots * len(names) > MAX_SLOTS:
            raise Error(f"that is more than {MAX_SLOTS:,} boots")
        if self.settle < 0:
            raise Error("the time to settle cannot be negative")
        if not self.events.isprintable():
            raise Error(f"{self.events!r} is not a list of perf events")

    def order(self) -> list[str]:
        """Rounds of every step, each shuffled, so that drift favours none."""
        names, shuffler = [name for name, _ in self.kernels], random.Random(0)
        return [name for _ in range(self.boots) for name in shuffler.sample(names, len(names))]

    def text(self) -> str:
        order = self.order()
        lines = [
            f"format={FORMAT}",
            f"max_boots={self.max_boots or len(order) + RETRIES * len(self.kernels)}",
            f"settle={self.settle}",
            f"repeats={self.repeats}",
            f"events={self.events}",
            *(f"argument={argument}" for argument in self.arguments),
            *(f"step={name} {release}" for name, release in self.kernels),
            *(f"slot={slot:04} {name}" for slot, name in enumerate(order, 1)),
        ]
        return "\n".join(lines) + "\n"


def write_bundle(schedule: Schedule, directory: Path) -> None:
    """A new directory with all that the bench host needs but the kernels and perf."""
    schedule.check()
    if directory.exists():
        raise Error(f"{directory} exists already, and may hold results")
    with writing.new_directory(directory) as bundle:
        shutil.copytree(data.PERF_STAT, bundle, dirs_exist_ok=True)
        (bundle / "selftest").mkdir()
        for file in selftest.source_files():
            shutil.copy(file, bundle / "selftest")
        try:
            static = programs.compile_c("audit_bench", selftest.source_files(), ["-static"])
        except Error as failure:
            ui.warn(f"the bench host will need cc, because {failure.cause}")
        else:
            shutil.copy(static, bundle)
        (bundle / "plan").write_text(schedule.text(), "utf-8")
        # root runs all this, so the umask must not leave it open to others.
        for path in [bundle, *bundle.rglob("*")]:
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)


CONTROL = "control"


@dataclass(frozen=True)
class Campaign:
    status: str
    releases: Mapping[str, str]
    """By step, baseline first."""
    planned: Mapping[str, int]
    boots: Mapping[str, Sequence[perf.StatRun]]
    failures: Sequence[str]

    @property
    def baseline(self) -> str:
        return next(iter(self.releases))

    @property
    def results(self) -> list[perf.StatRun]:
        return [result for results in self.boots.values() for result in results]

    @property
    def short(self) -> list[str]:
        """The steps that lack boots."""
        return [step for step, count in self.planned.items() if len(self.boots[step]) < count]

    @property
    def shortfall(self) -> str:
        steps = (f"{s} has {len(self.boots[s])} of {self.planned[s]}" for s in self.short)
        return f"boots are missing ({self.status}): {', '.join(steps)}"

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
    slots = _pairs(perf.read_fields(directory / "plan").get("slot", []))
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

    boots: dict[str, list[perf.StatRun]] = {step: [] for step in releases}
    for slot, step in slots.items():
        if (path := directory / "results" / slot).is_dir():
            result = perf.load(path)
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


# These differ between kernels or from moment to moment.
_NOT_SETTINGS = ("release", "compiler", "load")


def _heading(campaign: Campaign, figure: str) -> str:
    if figure == perf.TIME and campaign.results[0].emulated:
        return "Emulated ns for one call (not a latency)"
    return f"{figure} for one call"


def _figure_table(campaign: Campaign, figure: str, found: dict[str, Row]) -> Table:
    counters = [result.counters[figure] for result in campaign.results if figure in result.counters]
    notes = sorted({caveat.partition(":")[0] for counter in counters for caveat in counter.caveats})
    title = ("INCOMPLETE: " if campaign.short else "") + _heading(campaign, figure)
    columns = ["step", *comparison.COLUMNS, *comparison.CHANGES]
    grid = [[name, *row.figures(2), *row.changes(2)] for name, row in found.items()]
    return Table(title, columns, grid, notes + comparison.doubts(found.get(CONTROL)))


def _about(campaign: Campaign, missing: list[str]) -> Table:
    results = campaign.results
    notes = [f"Incomplete: {campaign.shortfall}."] if campaign.short else []
    notes += [f"{failure} ({count}x)" for failure, count in Counter(campaign.failures).items()]
    if missing:
        notes.append(f"Missing, as perf could not count them: {', '.join(missing)}.")
    notes += [
        f"{results[0].subject}; no rule fired.",
        f"n is boots. A change is the Hodges-Lehmann shift, with {CONFIDENCE:.0%} bounds.",
        f"{results[0].settings()}; {results[0].host.get('perf', '')}.",
    ]
    for key in sorted({key for result in results for key in result.host} - set(_NOT_SETTINGS)):
        seen = sorted({result.host[key] for result in results if key in result.host})
        if len(seen) > 1:
            notes.append(f"warning: {key} differs between boots: {' | '.join(seen)}")
        elif key.startswith("mitigation.") and seen != ["Not affected"]:
            notes.append(f"{key}: {seen[0]}")
    warnings = Counter(warning for result in results for warning in result.warnings)
    notes += [f"warning, in {n} of {len(results)} boots: {text}" for text, n in warnings.items()]
    kernels = [
        [step, campaign.releases[step], boots[0].host.get("compiler", "") if boots else ""]
        for step, boots in campaign.boots.items()
    ]
    return Table("About this campaign", ["step", "kernel", "compiler"], kernels, notes, 3)


def _plot(campaign: Campaign, figure: plots.Figure) -> None:
    figure.set_size_inches(7, 1.6 + 0.4 * len(campaign.releases))
    axes, cpu = figure.subplots(), printable(campaign.results[0].host.get("cpu", ""))
    plots.boots(axes, {step: campaign.values(step, perf.TIME) for step in campaign.releases})
    axes.set_xlabel(f"{_heading(campaign, perf.TIME)}, median and each boot\n{cpu}")
    axes.set_title("INCOMPLETE" if campaign.short else "")


def document(campaign: Campaign) -> Document:
    found = {}
    for figure in perf.FIGURES:
        boots = {step: campaign.values(step, figure) for step in campaign.releases}
        found[figure] = comparison.compare(boots, campaign.baseline)
    missing = [figure for figure, own in found.items() if not any(r.values for r in own.values())]
    if max(campaign.planned.values()) == 1 and not campaign.short:
        # One boot of each gives no interval, so show the counters side by side.
        named = (
            replace(boot, host={**boot.host, "step": step})
            for step, (boot,) in campaign.boots.items()
        )
        tables = [perf.counters_table(list(named))]
    else:
        counted = (figure for figure in found if figure not in missing)
        tables = [_figure_table(campaign, figure, found[figure]) for figure in counted]
    plot = Plot("report.png", "Each boot", plots.png(partial(_plot, campaign)))
    figures = {
        "complete": not campaign.short,
        "kernels": campaign.releases,
        "rows": [
            {"figure": figure, "step": step, **asdict(row)}
            for figure, own in found.items()
            for step, row in own.items()
        ],
    }
    return Document("report", [Section("", [*tables, _about(campaign, missing), plot])], figures)
