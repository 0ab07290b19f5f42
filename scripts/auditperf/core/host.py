"""What a stored result records about the machine that made it. It names no host or person."""

import os
import platform
import re
from pathlib import Path


def _cpuinfo(field: str) -> str:
    found = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M)
    return " ".join(found[1].split()) if found else ""


def cpu() -> str:
    """The model, with its numbers because hypervisors often blur the name."""
    name = _cpuinfo("model name") or platform.machine()
    family, model = _cpuinfo("cpu family"), _cpuinfo("model")
    return f"{name} (family {family}, model {model})" if family and model else name


def describe() -> dict[str, str | int | bool]:
    return {
        "cpu": cpu(),
        "cpus": len(os.sched_getaffinity(0)),
        "virtual": "hypervisor" in _cpuinfo("flags").split(),
        "system": platform.freedesktop_os_release().get("PRETTY_NAME", "Linux"),
    }
