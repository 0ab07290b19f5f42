"""Notices a QEMU guest that makes no progress, long before its job's time is up.

It samples the CPUs through QEMU's monitor, so nothing runs in the guest that could change a
count or a record. A CPU that works is seldom seen twice with the same registers. One that
halts or spins is, apart from its timer interrupts.
"""

import json
import re
import socket
import subprocess
import time
from collections import deque
from typing import TextIO

from auditperf.core.arch import Arch
from auditperf.kernel.guest.machine import ends

STALL_SECONDS = 80.0
_SAMPLE_SECONDS = 0.1
# Even a hung kernel is caught at its housekeeping now and then.
_LEAST_WORKING = 0.01


def _ask(monitor: TextIO, command: str, arguments: dict[str, str]) -> str:
    print(json.dumps({"execute": command, "arguments": arguments}), file=monitor, flush=True)
    replies = (reply for reply in map(json.loads, monitor) if "return" in reply)
    return str(next(replies, {"return": ""})["return"])


def wait(
    guest: "subprocess.Popen[bytes]", qmp: socket.socket, timeout: float, arch: Arch
) -> str | None:
    """Wait until the guest ends, stalls or runs out of time. A stall gives its registers."""
    deadline = time.monotonic() + timeout
    seen: set[str] = set()
    working: deque[bool] = deque(maxlen=round(STALL_SECONDS / _SAMPLE_SECONDS))
    qmp.settimeout(STALL_SECONDS)
    try:
        with qmp.makefile("rw") as monitor:
            _ask(monitor, "qmp_capabilities", {})
            while not ends(guest, _SAMPLE_SECONDS) and time.monotonic() < deadline:
                registers = _ask(
                    monitor, "human-monitor-command", {"command-line": "info registers -a"}
                )
                states = set(re.findall(arch.running, registers, re.M | re.S))
                working.append(not states <= seen)
                seen |= states
                if len(working) == working.maxlen and sum(working) < _LEAST_WORKING * len(working):
                    return registers
    except TimeoutError:
        return "QEMU's monitor does not answer"
    except ConnectionError:
        ends(guest, STALL_SECONDS)
    return None
