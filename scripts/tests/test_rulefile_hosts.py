"""The reader and --rewrite on seeded random hosts, against the real augenrules and auditctl."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from auditperf.core import cache, debian, proc
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import audit, loader, programs
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.qemu import Qemu
from auditperf.rulefile import host, reader
from auditperf.rules import narrowing
from auditperf.series import catalog, sources

pytestmark = pytest.mark.guest

NAMES = ["9-z", "10-a", "10-a1", "10_b", "30-Stig", "x", "x0", "x~1", "a.b", "my x", ".hidden"]
CONTROLS = [
    "-D",
    "-D",
    "-D ",
    " -D",
    "-i",
    "-i",
    "-c",
    "-b 8192",
    " -b 320",
    "-f 1",
    "-e 1",
    "-r 0",
]
ASIDES = ["", "  ", "# note", "  # note", "#"]
MISTAKES = [
    *("-D # clean", "-b 8192 # big", "-i # go on", "-e 3", "-r", "-D -k", "notes", "\t# note"),
    *("-w /etc/f -k f # why", "-w etc", "-a never,exit\t-S chown", "-a always,exit -S nothing"),
    *("-D -k k1", "-b 64 -w /etc/g -k g"),
]
# augenrules reads /etc/audit/rules.d, and calls the awk that comes first.
AUGENRULES = """\
mkdir -p /etc/audit /sbin /awks && ln -s /usr/local/bin/auditctl /sbin/auditctl || exit
PATH=/awks:$PATH
augenrules() {
	auditctl -D >/dev/null
	rm -f /etc/audit/audit.rules
	ln -sfn "$1" /etc/audit/rules.d && ln -sf "/usr/local/bin/$2" /awks/awk || exit
	dash /augenrules --load >/dev/null 2>&1
}
"""


# 4.2 comes from Debian sid, which changes by itself.
@pytest.fixture(params=["4", "3.0", pytest.param("4.2", marks=pytest.mark.long)])
def release(request):
    return request.param


def boot(release, job):
    stock = build.build(
        sources.get("5.10"), catalog.BASELINE, replace(kconfig.BENCH, audit=release)
    )
    return Qemu("tcg").cached(stock, replace(job, timeout=1800))


def on_a_host(release, script, files):
    """Boots with the package's own augenrules, and the programs that it would find on a host."""

    def fill(directory):
        deb = debian.download("auditd", audit.SUITES[release], directory / "work")
        proc.output(["dpkg-deb", "-x", deb, directory / "work"])
        shutil.copy(next(directory.glob("work/**/sbin/augenrules")), directory)
        shutil.rmtree(directory / "work")

    real = cache.entry("bundles", f"augenrules-{release}", fill) / "augenrules"
    tools = [programs.find(name) for name in ("dash", "ls", "sort", "mawk", "gawk")]
    files = {"/augenrules": real, "/bin/ls": programs.find("ls"), **files}
    return boot(release, Job(AUGENRULES + script, files, tools, audit_tools=["auditctl"]))


def in_one_boot(release, jobs):
    """The outcome of each of the loader's jobs, by its seed."""
    script, files = "", {}
    for seed, job in jobs.items():
        files |= {re.sub("^/rulefile", f"/jobs/{seed}", n): f for n, f in job.files.items()}
        script += f"""
            ln -sfn /jobs/{seed} /rulefile; auditctl -D >/dev/null; mkdir -p /out/{seed}/out
            ({job.script})
            for file in rules.log rules.listed rules classes b32 b64; do
                [ ! -e /out/$file ] || mv /out/$file /out/{seed}/out || exit
            done
        """
    out = boot(release, Job(script, files, job.programs, audit_tools=job.audit_tools)).out
    return {seed: Outcome(out / str(seed)) for seed in jobs}


def some_rule(random, root):
    path, key = f"{root}/{random.choice('abc')}", f"k{random.randrange(12)}"
    verb = random.choice(["-a always,exit"] * 3 + ["-A always,exit", "-a never,exit"])
    perm = random.choice(["wa", "r", "x", "rwxa"])
    return random.choice(
        [
            *[f"-w {path}/ -p {perm} -k {key}"] * 3,
            f"-w {path}/file -p {perm} -k {key}",
            f"{verb} -F dir={path} -F perm={perm} -k {key}",
            f"{verb} -F arch=b64 -F dir={path} -F perm={perm} -k {key}",
            f"{verb} -F arch=b64 -S {random.choice(['chmod', 'fchmodat2', 'rmdir'])} -k {key}",
        ]
    )


def some_directory(random, path, root, slips):
    """`slips` is how often a line or a file is not as it should be."""
    path.mkdir(parents=True)
    rules = [some_rule(random, root) for _ in range(30)]
    start = random.choice([[], ["-D", "-i"], ["-D", "-i"]])
    for name in random.sample(NAMES, 4):
        kinds = random.choices([rules, CONTROLS, ASIDES, MISTAKES], [1, 3 * slips, 0.3, slips], k=4)
        text = "\n".join([*start, *map(random.choice, kinds)]) + "\n" * (random.random() > slips)
        ending = "\r\n" if random.random() < slips / 2 else "\n"
        (path / f"{name}.rules").write_text(text, newline=ending)
    return path


def seeds(usual):
    return pytest.mark.parametrize(
        "seeds",
        [range(usual), pytest.param(range(usual, 10 * usual), marks=pytest.mark.long)],
        ids=["some", "many"],
    )


def awk_of(seed):
    return "mawk" if seed % 2 else "gawk"


def listing(text):
    return re.findall(r"(?m)^ ?(-.*)", text)


@seeds(30)
def test_the_reader_finds_what_augenrules_loads(release, seeds, tmp_path):
    assert audit.version(release).split(".")[:2] == audit.stated(release).split(".")[:2]
    made, read, errors = "mkdir -p /srv/a /srv/b /srv/c\n", {}, {}
    script = made
    for seed in seeds:
        path = some_directory(Random(seed), tmp_path / str(seed), "/srv", 0.12)
        script += f"augenrules /cases/{seed} {awk_of(seed)}; echo $? >/out/{seed}.status\n"
        script += f"auditctl -l >/out/{seed}\n"
        try:
            read[seed] = reader.read(
                path, reader.Tools(audit.stated(release), awk_of(seed) == "mawk")
            )
        except Error as failure:
            assert "no audit rule" in str(failure)
            errors[seed] = str(failure)
    real = on_a_host(release, script, {"/cases": tmp_path})
    ours = in_one_boot(
        release, {n: loader.equip(Job(made + loader.LOAD), r) for n, r in read.items()}
    )

    excused = []
    for seed in seeds:
        rules = read.get(seed)
        found = listing(ours[seed].read("rules.listed")) if rules else []
        if found == listing(real.read(str(seed))):
            continue
        # Only what is priced as if it were clean may differ, or a deletion that is not reached.
        texts = b"".join(file.read_bytes() for file in (tmp_path / str(seed)).iterdir())
        unreached = rules.deleted_if_reached if rules else "as far as deleting" in errors[seed]
        retyped = rules.retyped if rules else re.search(b"[\t\r]", texts)
        assert retyped or (unreached and int(real.read(f"{seed}.status"))), f"seed {seed}"
        excused.append(seed)
    print(f"{len(seeds) - len(excused)} of {len(seeds)} are the same, and the rest have a message")
    assert len(excused) < len(seeds) / 3


# Each kind of call that perm= tells apart, on paths that are there and on those that are not.
CALLS = """\
cd "$1"
for d in a b c; do true <$d/file; true >$d/file; true >$d/new; $d/file; done
chmod 700 a/file b/file c/file
ln -s file a/link; readlink a/link; mv b/new c/moved
mkdir a b c a/sub
rm -r a b c
"""
RECORD = """\
echo 0 >/proc/sys/kernel/printk_ratelimit
cat /dev/kmsg >/log &
auditctl -e 1 >/dev/null
# NAME RULES AWK ROOT DIRECTORY...
record() {
	name=$1 rules=$2 awk=$3 root=$4
	shift 4
	mkdir -p "$root"
	for d; do mkdir -p "$root/$d" && true >"$root/$d/file"; done
	augenrules "$rules" "$awk"
	status=$?
	auditctl -b 8192 >/dev/null
	auditctl -m "begin $name $status"
	sh /calls "$root" >/dev/null 2>&1
	auditctl -m "end $name"
	until tail -n 20 /log | grep -q "end $name "; do sleep 0.05; done
}
"""


def records(log):
    """By the name of each run, the status of its load and what is the same in any boot."""
    runs = re.findall(r"(?s)text=begin (\S+) (\d+)(.*?)text=end \1 ", log)
    steady = r"\b(?:type=13\d\d|(?:syscall|success|items|name|nametype|op|key)=\S+)"
    return {name: (int(status), re.findall(steady, text)) for name, status, text in runs}


@seeds(20)
def test_a_rewrite_gives_the_same_records(release, seeds, tmp_path, monkeypatch):
    # The /srv of each host is under tmp_path here.
    lstat, stat = os.lstat, os.stat

    def moved(real):
        return lambda path, **more: real(re.sub("^(?=/srv/)", str(tmp_path), str(path)), **more)

    hosts, read = {}, {}
    for seed in seeds:
        random, root = Random(seed), f"/srv/{seed}"
        path = some_directory(random, tmp_path / f"cases/{seed}", root, 0.03)
        hosts[seed] = [name for name in "abc" if random.random() < 0.75]
        for name in ("", *hosts[seed]):
            Path(f"{tmp_path}{root}", name).mkdir(parents=True)
        for name in hosts[seed]:
            Path(f"{tmp_path}{root}", name, "file").touch()
        with monkeypatch.context() as there:
            there.setattr(os, "lstat", moved(lstat))
            there.setattr(os, "stat", moved(stat))
            try:
                rules = reader.read(
                    path, reader.Tools(audit.stated(release), awk_of(seed) == "mawk")
                )
                read[seed] = rules, host.looked_up(rules)
            except Error as failure:
                assert "no audit rule" in str(failure)
    loads = in_one_boot(
        release, {seed: loader.inspection_job(rules) for seed, (_, rules) in read.items()}
    )

    script, changed = RECORD, {}
    for seed, (unknown, rules) in read.items():
        if not listing(loads[seed].read("rules.listed")):
            continue
        layout = loader.inspected(rules, loads[seed])
        assert not narrowing.choose_changes(unknown, layout).narrowed
        plan = narrowing.choose_changes(rules, layout)
        if not plan.narrowed:
            continue
        changed[seed] = len(plan.narrowed)
        narrowing.write(rules, narrowing.render(rules, plan, ""), tmp_path / f"cases/{seed}.new")
        for name in (f"{seed}", f"{seed}.new"):
            words = f"/cases/{name} {awk_of(seed)}"
            script += f"record {name} {words} /srv/{seed} {' '.join(hosts[seed])}\n"
            # The calls have removed every directory.
            script += f"augenrules {words}; echo $? >/out/{name}\n"
    files = {"/cases": tmp_path / "cases", "/calls": CALLS.encode()}
    real = on_a_host(release, f"{script}cp /log /out\n", files)

    runs = records(real.read("log"))
    for seed in changed:
        assert runs[f"{seed}"] == runs[f"{seed}.new"], f"seed {seed}"
        assert real.read(f"{seed}") == real.read(f"{seed}.new"), f"seed {seed}"
    events = sum(runs[f"{seed}"][1].count("type=1300") for seed in changed)
    print(f"{len(changed)} files with {sum(changed.values())} changed lines, {events} events")
    assert len(changed) >= len(seeds) / 10
    assert events > len(changed)
