"""A real guest that goes wrong gives its cause and its log, and no result."""

import pytest

from auditperf import cache, kconfig, kernel, series, sources
from auditperf.errors import Error
from auditperf.guest.job import Job
from auditperf.guest.qemu import Qemu

pytestmark = pytest.mark.guest


@pytest.mark.parametrize(
    ("job", "cause", "logged"),
    [
        (Job("true", cmdline=["rdinit=/bin/busybox"]), "reported: Kernel panic", "kill init"),
        (Job("sleep 1000", timeout=3), "hung: not finished after 3 s", ""),
        (Job("echo half >/out/result; reboot -f"), "stopped early", ""),
        (Job("echo 'error: no luck' >&2; exit 3"), "failed: error: no luck", "no luck"),
    ],
    ids=["panic", "hang", "reboot", "status"],
)
def test_failure(job, cause, logged, tmp_path, monkeypatch):
    built = kernel.build(sources.get("5.10"), series.BASELINE, kconfig.BENCH)
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    with pytest.raises(Error, match=cause) as raised:
        Qemu().cached(built, job)
    assert "5.10 baseline" in raised.value.cause
    assert logged in raised.value.log.read_text(errors="replace")
    assert not [path for path in cache.area("outcomes").iterdir() if path.is_dir()]
