"""Keeps several guests alive on one host CPU, and lets them run in shuffled turns.

A busy neighbour slows a whole boot by far more than a patch changes it. In turns of about a
millisecond, every guest meets the same quiet moments.

Each guest boots its own new copy of the image. User-Mode Linux runs from the file's pages in the
host's page cache, and where those lie can cost a quarter of the time. With one file, every boot of
a kernel would pay the same, and no number of rounds could tell that from the effect of a patch.
"""

import os
import random
import shutil
import socket
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import Machine, ends, judge
from auditperf.kernel.guest.watchdog import STALL_SECONDS

_STOP_SECONDS = 30


def _asks(line: socket.socket, *, after_turn: bool = True) -> bool:
    """Whether the guest asks for a turn. If not, it has finished, or judge() will say why."""
    try:
        if after_turn:
            line.sendall(b".")
        return bool(line.recv(1))
    except OSError:
        return False


def together(machine: Machine, boots: Sequence[tuple[Kernel, Job]], seed: int) -> list[Outcome]:
    """Each job writes a byte to LINE_FD when it is ready, and runs on once it has read one."""
    shuffler, cpus = random.Random(seed), os.sched_getaffinity(0)
    guests, waiting = {}, []
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cpus)
        os.sched_setaffinity(0, sorted(cpus)[-max(job.cpus for _, job in boots) :])
        for index in shuffler.sample(range(len(boots)), len(boots)):
            kernel, job = boots[index]
            directory = tempfile.TemporaryDirectory(dir=cache.area("runs"), prefix="image-")
            copy = replace(kernel, path=Path(stack.enter_context(directory)))
            shutil.copy(kernel.image, copy.image)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ours.settimeout(min(job.timeout, STALL_SECONDS))
            guests[index] = stack.enter_context(machine.started(copy, job, theirs.fileno()))
            theirs.close()
            if _asks(ours, after_turn=False):
                waiting.append(ours)
        while waiting:
            waiting = list(filter(_asks, shuffler.sample(waiting, len(waiting))))
        hung = {index: not ends(guest, _STOP_SECONDS) for index, (guest, _) in guests.items()}
    return [judge(guests[index][1], *boot, hung=hung[index]) for index, boot in enumerate(boots)]
