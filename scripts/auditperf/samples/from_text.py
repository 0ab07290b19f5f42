"""Reads a load from what a user has saved or pasted."""

import re

import webencodings

from auditperf.core.errors import Error
from auditperf.samples import from_perf, from_strace, from_trace
from auditperf.samples.load import Load


def read(name: str, content: bytes) -> Load:
    """The output of `strace -c`, `perf trace -s` or `perf stat`, whichever `content` is."""
    text, _ = webencodings.decode(content, "utf-8")
    # Pasted text brings colours from a terminal, and no-break spaces from a web page. In Latin-1,
    # which groups digits with them, they do not decode.
    text = re.sub(r"[\xa0\ufffd]", " ", re.sub(r"\x1b\[[\d;]*[mK]", "", text))
    lines = [line.rstrip() for line in text.splitlines()]
    try:
        if from_trace.recognises(lines):
            return from_trace.parse(lines)
        if from_strace.recognises(lines):
            return from_strace.parse(lines)
        if from_perf.recognises(lines):
            return from_perf.parse(lines)
    except Error as failure:
        raise Error(f"{name}: {failure}") from None
    raise Error(
        f"{name} holds neither `strace -c` nor `perf stat` output, nor that of `perf trace -s`; "
        "all write to stderr"
    )
