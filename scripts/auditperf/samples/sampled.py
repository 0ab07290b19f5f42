"""Reads what perf-record.sh sampled on a host, as time for each function in one call."""

import json
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.samples import perfstat
from auditperf.samples.symbols import Symbols


@dataclass(frozen=True)
class Sampled:
    name: str
    about: str
    ns: float
    """For one call."""
    shares: dict[str, float]
    emulated: bool


def load(directory: Path) -> Sampled:
    if not (directory / "addresses").is_file():
        raise Error(
            f"{directory} is not a result of perf-record.sh: it has no file named addresses"
        )
    try:
        return _load(directory)
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as failure:
        raise Error(f"the result in {directory} is damaged: {failure!r}") from None


def _load(directory: Path) -> Sampled:
    host = perfstat.read_fields(directory / "host")
    symbols = Symbols((directory / "symbols").read_text())
    text = (directory / "addresses").read_text()
    if not (samples := re.findall(r"^ *(\d+) +(\S+): +([0-9a-f]+) *$", text, re.M)):
        raise Error(f"perf took no sample in {directory}; give audit_bench more --iterations")
    weights: Counter[str] = Counter()
    for period, _, address in samples:
        weights[symbols.name(int(address, 16)).partition(".")[0]] += int(period)
    run = json.loads((directory / "samples.jsonl").read_text())
    cpu = host["cpu"][0]
    return Sampled(
        directory.absolute().name,
        f"{run['syscall']} under {run['rules']['total']} rules on {host['release'][0]}, "
        f"{cpu}; {len(samples):,} samples of {samples[0][1]}",
        statistics.median(run["ns"]) / run["iterations"],
        {name: weight / weights.total() for name, weight in weights.most_common()},
        perfstat.is_emulated(run.get("emulated"), cpu),
    )
