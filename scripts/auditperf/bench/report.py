"""Makes every form of a report from a file of samples."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from auditperf import cache, decoding, ui
from auditperf.bench import comparison, counts, samples, table
from auditperf.bench.samples import Result, RuleFile
from auditperf.bench.table import Table
from auditperf.errors import Error

_TABLES = {
    "steps": comparison.tables,
    "scaling": counts.scaling,
    "matching": counts.matching,
    "worst": counts.worst,
    "rulesets": counts.rulesets,
}


def rule_notes(files: Sequence[RuleFile]) -> list[str]:
    notes = []
    for file in files:
        skipped = f", {len(file.controls)} control lines not applied" if file.controls else ""
        notes.append(
            f"{file.name}: {file.loaded:,} rules loaded, {len(file.rejected)} not{skipped}."
        )
        notes += [f"Not loaded: {message}" for message in file.rejected] + file.fires
    return list(dict.fromkeys(notes))


def provenance(result: Result) -> Table:
    kernel, host = result.kernels[0], result.host
    dates = [
        f"{method} {' to '.join(dict.fromkeys((min(taken), max(taken))))}"
        for method in result.distinct("method")
        for taken in [result.distinct("taken", method=method)]
    ]
    machine = f"{host['cpu']}, {host['cpus']} CPUs{', virtual' if host['virtual'] else ''}"
    notes = [
        *result.notes,
        *rule_notes(result.rule_files),
        f"Linux {kernel['version']} from {kernel['origin']}; {kernel['compiler']}.",
        f"Taken on {machine}: {'; '.join(dates)}.",
        f"Command: {result.command}",
    ]
    return Table("About this run", [], [], notes)


def summary(result: Result) -> dict[str, object]:
    """The figures of the tables, as numbers."""
    rows: list[dict[str, object]] = []
    if result.suite == "steps":
        rows += (asdict(r) for m in result.distinct("method") for r in comparison.rows(result, m))
    for sample in result.samples if result.suite != "steps" else ():
        key = {name: getattr(sample, name) for name in ("step", "case", "syscall", "loginuid")}
        row = {**key, "context": sample.context, "quantity": sample.quantity}
        row["value"] = sample.value if sample.runs else None
        if sample.context and sample.quantity in ("call", "watched"):
            row["added"] = result.added(**key, quantity=sample.quantity)
        rows.append(row)
    return {"format": samples.FORMAT, "suite": result.suite, "base": result.base, "rows": rows}


def make(path: Path, directory: Path) -> None:
    """Print the tables of the samples in `path`, and write the other forms into `directory`."""
    # matplotlib takes a second to import.
    from auditperf.bench import plots

    result = samples.load(path)
    if result.suite not in _TABLES:
        raise Error(f"{path} is from the suite {result.suite!r}, which this auditperf lacks")
    with decoding.using(path):
        tables = [*_TABLES[result.suite](result), provenance(result)]
        figures, plot = summary(result), plots.png(result)

    name = result.suite
    picture = f"\n![Plot of the first table]({name}.png)\n" if plot else ""
    files: dict[str, str | bytes] = {
        f"{name}.md": table.markdown(tables) + picture,
        f"{name}.json": json.dumps(figures, indent=1) + "\n",
        **({f"{name}.png": plot} if plot else {}),
    }
    for file, content in files.items():
        cache.write(directory / file, content)
    for each in tables:
        each.show()
    ui.say(f"wrote {', '.join(files)} in {directory}")
