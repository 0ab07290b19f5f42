"""Feeds the same records to the unpatched and the patched auditd, and compares every byte."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from auditperf.core import ui
from auditperf.kernel import auditd
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import programs
from auditperf.kernel.guest.job import Job
from auditperf.series import catalog
from auditperf.series.catalog import Step
from auditperf.series.sources import Source
from auditperf.verify import cases, feeding, random_cases
from auditperf.verify.feeding import Feed, Item

_PLUGIN = b"#!/bin/sh\ntrap '' HUP\necho $$ >/plugin.pid\nexec /bin/cat >/plugin.out\n"
_SCRIPT = f"""\
mkdir -p /log /etc/audit/plugins.d /run/audit; ln -sf /run /var/run
echo '#!/bin/sh' | tee /sbin/init >/sbin/action; chmod 750 /sbin/*
export ASAN_OPTIONS=log_path=/report:verify_asan_link_order=0 UBSAN_OPTIONS=log_path=/report
for number in $(ls /feeds); do
	{feeding.accounts()}
	mount -t tmpfs -o size=200m,mode=700 log /log && ln -sf /feeds/$number/feed /feed || exit
	cp /feeds/$number/auditd.conf /etc/audit; cp /feeds/$number/plugin.conf /etc/audit/plugins.d
	LD_PRELOAD=/feed.so auditd -n -s nochange; status=$?
	kill -9 $(cat /plugin.pid) 2>/dev/null
	mkdir /out/$number; echo $status >/out/$number/exit; cp -r /log /out/$number; umount -l /log
	mv /trace /plugin.out /report.* /out/$number 2>/dev/null
done
true
"""
_FRAME = struct.Struct("=4I")
_PADDED_FRAME = _FRAME.size + 8970
_MOST_HELD = 64
_SHOWN = 600


@dataclass
class Tally:
    feeds: int = 0
    records: int = 0
    dropped: int = 0
    """What the unpatched daemon's stalled plugins did not get."""
    failure: str | None = None


def kernel_records(kernel: Kernel, tree: Path, seeds: range) -> list[Item]:
    """What the unpatched kernel, built from `tree`, emits in the scenarios and the random sets."""
    header = (tree / "include/uapi/linux/audit.h").read_text()
    types = {name: int(n) for name, n in re.findall(r"#define\s+AUDIT_(\w+)\s+(\d+)", header)}
    batches = [[case for case in cases.scenarios() if not cases.is_slow(case)]]
    batches += [[random_cases.case(seed) for seed in boot] for boot in random_cases.boots(seeds)]
    runs = (cases.run(kernel, batch, keep=True) for batch in batches)
    return feeding.records((each for run in runs for each in run.transcripts), types)


def _run(kernel: Kernel, program: Path, feeds: Sequence[Feed]) -> list[Path]:
    """For each feed, the directory with what `program` made of it."""
    source = Path(__file__).with_name("feed.c")
    # Without libgcc_s, which this brings into the guest, auditd aborts as it ends its threads.
    flags = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-Wl,--no-as-needed", "-lgcc_s"]
    library = programs.compile_c("feed.so", [source], flags)
    files: dict[str, Path | bytes] = {"/feed.so": library, "/sbin/plugin": _PLUGIN}
    files |= programs.libraries(library)
    for number, feed in enumerate(feeds):
        plugin = f"active = yes\npath = /sbin/plugin\ntype = always\nformat = {feed.plugin}\n"
        files[f"/feeds/{number}/feed"] = feed.packed()
        files[f"/feeds/{number}/auditd.conf"] = feed.config
        files[f"/feeds/{number}/plugin.conf"] = plugin.encode()
    job = Job(_SCRIPT, files, [program], cases.CMDLINE, memory_mb=2048, timeout=3600)
    out = cases.MACHINE.cached(kernel, job).out
    return [out / str(number) for number in range(len(feeds))]


def _lines(path: Path) -> list[bytes]:
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    return [line for line in lines if feeding.RACING not in line]


def _frames(stream: bytes) -> Iterator[bytes]:
    """Before 4.1, each is padded to the full length with whatever was on the heap."""
    at, padded = 0, None
    while at + _FRAME.size <= len(stream):
        end = at + _FRAME.size + _FRAME.unpack_from(stream, at)[3]
        yield stream[at:end]
        if padded is None:
            padded = stream[end : end + 8] != stream[:8]
        at = at + _PADDED_FRAME if padded else end


def _received(feed: Feed, run: Path) -> list[bytes]:
    """What the plugin got. The daemon's last word may or may not reach it before the signal."""
    path = run / "plugin.out"
    found = list(_frames(path.read_bytes())) if feed.plugin == "binary" else _lines(path)
    ends = [number for number, record in enumerate(found) if feeding.LAST in record]
    return found[: ends[0] + 1] if ends else found


def _differences(what: str, old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[str]:
    for number, (was, now) in enumerate(zip_longest(old, new), 1):
        if was != now:
            shown = (repr(line[-_SHOWN:]) if line is not None else "nothing" for line in (was, now))
            yield "{} differs at line {}:\n    unpatched {}\n    patched   {}".format(
                what, number, *shown
            )


def _trace(run: Path, what: bytes | None = None) -> list[bytes]:
    """The lengths at which `what` was noted; or else each line, with no length for a peek."""
    pairs = [line.partition(b" ")[::2] for line in _lines(run / "trace") if line]
    if what:
        return [size for size, text in pairs if text == what]
    noted = [(size, text) for size, text in pairs if text not in (b"naps", b"lookups")]
    return [text if text == b"peek" else size + b" " + text for size, text in noted]


def _held_too_long(feed: Feed, old: Path, new: Path) -> Iterator[str]:
    """A daemon that was killed at a peek would have lost what it had read and not written."""
    flush, freq = feed.settings.get("flush"), int(feed.settings.get("freq", 0))
    allowed = _MOST_HELD if flush == "NONE" else max(freq - 1, 0)
    if not (peeks := list(zip(_trace(old, b"peek"), _trace(new, b"peek"), strict=False))):
        return
    log = (old / "log/audit.log").read_bytes()
    for due, written in peeks:
        if (held := log.count(b"\n", int(written), int(due))) > allowed:
            yield f"{held} records were read and not yet written, where {allowed} may be"


def _problems(feed: Feed, old: Path, new: Path) -> Iterator[str]:
    for report in new.glob("report.*"):
        yield "a sanitizer reported:\n" + "\n".join(report.read_text().splitlines()[:12])
    for run, side in ((old, "unpatched"), (new, "patched")):
        if status := int((run / "exit").read_text()):
            yield f"the {side} daemon ended with status {status}"
    told = b"\n".join(_trace(old)).decode(errors="replace")
    if feed.expected not in told or "a command of the feed failed" in told:
        yield "the unpatched daemon did not get as far as the feed meant it to"
    for name in sorted({path.name for run in (old, new) for path in (run / "log").iterdir()}):
        yield from _differences(name, _lines(old / "log" / name), _lines(new / "log" / name))
    yield from _differences(
        "the log's length at each idle, fsync and message", _trace(old), _trace(new)
    )
    yield from _held_too_long(feed, old, new)
    was, now = (int(_trace(run, b"lookups")[0]) for run in (old, new))
    if now > was + 2:
        yield f"{now} lookups failed between two reads of the socket, and {was} when unpatched"
    if not feed.stalls:
        yield from _differences("the plugin's input", _received(feed, old), _received(feed, new))
        return
    if lost := _dropped(feed, new):
        yield f"the plugin lost {lost} records, and the unpatched one's {_dropped(feed, old)}"
    logged = [line for line in _received(feed, new) if not line.startswith(b"type=EOE ")]
    yield from _differences(
        "the plugin's input", _lines(old / "log/audit.log")[: len(logged)], logged
    )
    if (naps := int(_trace(new, b"naps")[0])) > 4:
        yield f"the daemon waited {naps} times for the plugin without reading its socket"


def _dropped(feed: Feed, run: Path) -> int:
    """The plugin is also due the daemon's first record and the feed's last."""
    return feed.records + 2 - sum(line.startswith(b"type=") for line in _received(feed, run))


def compare(
    kernel: Kernel, source: Source, step: Step, feeds: Sequence[Feed], builds: Sequence[str]
) -> Tally:
    """Compare the unpatched daemon with `step` as each of the flags in `builds` compile it."""
    tally = Tally(len(feeds), sum(feed.records for feed in feeds))
    stock = auditd.daemon(source, catalog.BASELINE)
    with ui.progress(f"{source.base} baseline: {tally.feeds} feeds"):
        olds = _run(kernel, stock, feeds)
    tally.dropped = sum(_dropped(f, old) for f, old in zip(feeds, olds, strict=True) if f.stalls)
    for flags in builds:
        how = " under ASan and UBSan" if flags == auditd.SANITIZED else ""
        patched = auditd.daemon(source, step, flags)
        with ui.progress(f"{source.base} {step.name}{how}: {tally.feeds} feeds"):
            news = _run(kernel, patched, feeds)
        for feed, old, new in zip(feeds, olds, news, strict=True):
            if problem := next(_problems(feed, old, new), None):
                tally.failure = f"In the feed '{feed.title}'{how}, {problem}\nSee {old} and {new}"
                return tally
    return tally
