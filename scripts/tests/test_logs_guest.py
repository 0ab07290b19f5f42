"""estimate --log on what a real auditd logs of a known storm, and the effect of what it advises."""

import json
import re
from collections import Counter

import pytest

from auditperf import cli
from auditperf.bench import workload
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources

pytestmark = pytest.mark.guest
CALLS, BYSTANDERS = 1500, 4
PROGRAM = "/usr/local/bin/storm"
STORM = f"""
#include <sys/stat.h>
int main(void)
{{
	for (int i = 0; i < {CALLS}; i++)
		if (chmod("/tmp/file", 0600))
			return 1;
	return 0;
}}
"""
# The backlog is small and nobody waits for it, so the storm loses events.
ROUND = """
mkdir -p /var/log/audit /out/{name}; ln -sf /run /var/run; touch /tmp/file
drain() {{ sleep 1; until auditctl -s | grep -qx 'backlog 0'; do sleep 1; done; sleep 1; }}
auditctl -D; auditctl -r 0; auditctl --reset-lost; rm -f /var/log/audit/*; dmesg -c >/dev/null
auditd; auditctl -b 64 --backlog_wait_time 0
auditctl -a always,exit -F arch=b64 -S chmod -k mode
{change} || exit
chmod 644 /tmp/file; chmod 640 /tmp/file; drain
storm || exit
drain; chmod 644 /tmp/file; chmod 640 /tmp/file; sleep 1
auditctl -s >/out/{name}/status; dmesg >/out/{name}/dmesg
cp /var/log/audit/audit.log /out/{name}
while killall -q auditd; do sleep 1; done; rm -f /run/auditd.pid
"""


@pytest.fixture
def boot(tmp_path):
    (tmp_path / "storm.c").write_text(STORM)
    storm = programs.compile_c("storm", [tmp_path / "storm.c"])
    kernel = build.build(sources.get("5.10"), catalog.BASELINE, kconfig.BENCH)

    def run(**changes):
        script = "".join(ROUND.format(name=name, change=line) for name, line in changes.items())
        job = workload.equip_auditd(Job(script, programs=[storm], cmdline=["audit=1"]))
        return Qemu().cached(kernel, job).out

    return run


def logged(directory, pattern):
    """The second of each SYSCALL record that has `pattern`."""
    text = (directory / "audit.log").read_text()
    return re.findall(rf"^type=SYSCALL msg=audit\((\d+).*{pattern}", text, re.M)


def test_a_storm_is_found_and_the_remedies_do_as_predicted(boot, capsys):
    def report(*paths):
        assert cli.main(["estimate", "--json", "--log", *map(str, paths)]) == 0
        return json.loads(capsys.readouterr().out)["hosts"][0]

    out = boot(full="true", limited="auditctl -b 8192 -r 500")

    # A full backlog takes no serial, so only the kernel's count shows the loss.
    found, kept = report(out / "full"), logged(out / "full", PROGRAM)
    loss, really_lost = found["loss"], CALLS - len(kept)
    assert really_lost > 100
    assert (found["second"]["program"], found["second"]["syscall"]) == (PROGRAM, "chmod")
    assert found["second"]["events"] == max(Counter(kept).values())
    assert f"lost {loss['counted']}\n" in (out / "full/status").read_text()
    # An event that is cut short counts once for each record that it loses, even the unlogged EOE.
    assert really_lost <= loss["counted"] <= really_lost + 4 * (loss["incomplete"] + 2)
    assert (loss["missing"], loss["count_is_final"]) == ({}, True)
    limit, drop = found["remedies"][0]["action"], found["drops"][0]
    assert limit.startswith("auditctl -b ")
    assert drop["events"] == len(kept)

    # A rate limit drops records that have their serials, so audit.log alone shows the loss.
    limited = report(out / "limited/audit.log")
    records = re.findall(r"^type=(\w+) msg=(\S+)", (out / "limited/audit.log").read_text(), re.M)
    of_auditctl = {
        stamp for kind, stamp in records if kind.startswith(("CONFIG", "DAEMON", "SOCK"))
    }
    stamps = {stamp for _, stamp in records} - of_auditctl
    assert sum(limited["loss"]["missing"].values()) == CALLS + BYSTANDERS - len(stamps) > 0

    assert limited["remedies"][0]["action"] == "auditctl -r 0"

    after = boot(raised=limit, dropped=f"auditctl {drop['rule']}")
    for name, storms in (("raised", CALLS), ("dropped", 0)):
        assert len(logged(after / name, PROGRAM)) == storms
        assert len(logged(after / name, 'exe="/bin/busybox" key="mode"')) == BYSTANDERS
        again = report(after / name)
        assert (again["loss"]["counted"], again["loss"]["missing"]) == (0, {})
    keys = [{s["name"]: s["events"] for s in each["sources"]["key"]} for each in (found, again)]
    assert keys[1]["mode"] == keys[0]["mode"] - drop["keys"]["mode"]
