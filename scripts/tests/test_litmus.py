"""The index's memory orderings, by herd7 and the kernel's memory model.

In each test, "Code:" quotes the series, and "Needs:" names barriers without which the bad
outcome is allowed. The model has no mutex, and gives a spinlock the same ordering.
"""

import re
import shutil
from pathlib import Path

import pytest

from auditperf.core import cache, debian, proc
from auditperf.series import catalog, plan, sources

BASE = "7.3"
TESTS = sorted(Path(__file__).with_name("litmus").glob("*.litmus"))
WEAKER = {
    "acquire": (r"smp_load_acquire\(", "READ_ONCE(*"),
    "release": (r"smp_store_release\(", "WRITE_ONCE(*"),
    "assign": (r"rcu_assign_pointer\(", "WRITE_ONCE("),
    "wmb": (r"smp_wmb\(\);", ""),
    "mutex": (r"spin_(un)?lock\(mutex\);", ""),
    "grace": (r"synchronize_rcu\(\);", ""),
}
# No stable release has herd7 yet, and it needs its own suite's libraries. That suite can change
# with no commit here, so the tests that run it are long ones.
SUITE = "forky"
PACKAGES = {
    "herdtools7=7.58-*": ["usr/bin/herd7", "usr/share/herdtools7/herd/*.cat"],
    "libc6": [f"usr/lib/x86_64-linux-gnu/{name}.so.*" for name in ("ld-*", "libc", "libm")],
    "libgmp10": ["usr/lib/x86_64-linux-gnu/libgmp.so.*"],
}


def unpack(directory):
    for package, patterns in PACKAGES.items():
        work = directory / "work"
        proc.output(["dpkg-deb", "-x", debian.download(package, SUITE, work), work])
        for pattern in patterns:
            for file in work.glob(pattern):
                shutil.copy(file, directory)
        shutil.rmtree(work)


@pytest.fixture(scope="module")
def observe(tmp_path_factory):
    """Says whether a test's bad outcome happens Never, Sometimes or Always."""
    root = cache.entry("test-packages", "herdtools7-7.58", unpack)
    herd = [root / "ld-linux-x86-64.so.2", "--library-path", root, root / "herd7"]
    model = sources.get(BASE).path / "tools/memory-model"
    file = tmp_path_factory.mktemp("litmus") / "test.litmus"

    def run(text):
        file.write_text(text)
        command = [*herd, "-set-libdir", root, "-conf", "linux-kernel.cfg", file]
        output = proc.output(command, cwd=model)
        assert "Flag" not in output
        verdict, good = re.search(r"^Observation \S+ (\w+) \d+ (\d+)", output, re.M).groups()
        assert int(good)
        return verdict

    return run


def lines(test, tag):
    return re.findall(rf"^ \* {tag}: (.*)", test.read_text(), re.M)


@pytest.mark.long
@pytest.mark.parametrize("test", TESTS, ids=lambda test: test.stem)
def test_the_bad_outcome_needs_a_barrier_removed(test, observe):
    assert observe(test.read_text()) == "Never"
    assert lines(test, "Needs")
    for barriers in lines(test, "Needs"):
        text = re.sub(r"(?m)^ \* .*", "", test.read_text())
        for name in barriers.split():
            text = re.sub(*WEAKER[name], text)
        assert observe(text) == "Sometimes", barriers


@pytest.mark.parametrize("base", sources.bases())
def test_the_series_has_the_code_that_is_modelled(base):
    files = plan.patched_files(sources.get(base).path, catalog.load(base, "index").patches)
    code = b"".join(filter(None, files.values())).decode()
    quoted = [line for test in TESTS for line in lines(test, "Code")]
    assert quoted
    assert [line for line in quoted if line not in code] == []
