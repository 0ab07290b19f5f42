"""What results record of their tree, when they turn stale, and the table that is made of them."""

import json
import re
import shutil

import pytest

from auditperf.bench import store
from auditperf.bench.engine import Lineup
from auditperf.commands import options, report, verify
from auditperf.core import cache, data
from auditperf.kernel import build, compiling, kconfig
from auditperf.series import catalog, sources
from auditperf.study.analysis import Analysis
from auditperf.verify import builds, support
from auditperf.verify.parts import PARTS, USUAL_PARTS, Summary
from tiny_kernel import (
    auditperf,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    substitute,
    write,
)

EL = {"Makefile.rhelver": "RHEL_MAJOR = 9\nRHEL_MINOR = 6\nRHEL_RELEASE = 570\n"}
FORK = {"kernel/fork.c": "int fork;\nint spoon;\n"}
FILTER = {"kernel/auditfilter.c": "int sieve;\n"}
PAGE = "Before.\n\n<!-- support table -->\nold\n<!-- end of the support table -->\n\nAfter.\n"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A tree of EL 9.6 that has rewritten the code of the second patch of `all`."""
    patches = tmp_path / "patches"
    monkeypatch.setattr(data, "PATCHES", patches)
    monkeypatch.setattr("auditperf.series.plan.pieces", lambda: {"audit: change 2": []})
    for base in ("5.10", "6.1"):
        write(patches, {f"{base}/base.toml": ""})
        make_series(patches / base / "all", FORK, FILTER)
        make_series(patches / base / "tuning", FORK)
    write(patches, {"pieces.toml": '"audit: change 2" = []\n', "renames.toml": "[moved]\n"})
    return make_tree(tmp_path / "linux", EL | {"kernel/auditfilter.c": "long secret(void);\n"})


@pytest.fixture
def verified(tree, tmp_path, monkeypatch):
    """Stores the summary of a run on `tree`, whose kernel is planned but not compiled."""
    source = sources.get("5.10", tree)
    config = 'CONFIG_LSM="yama,apparmor,selinux"\nCONFIG_SECURITY_SELINUX=y\n'
    kept, entry = write(tmp_path / "kernel", {"config": config}), cache.entry
    monkeypatch.setattr(cache, "entry", lambda a, *b: kept if a == "kernels" else entry(a, *b))

    def run(series="all", parts=USUAL_PARTS, rule_sets=500, passed=True, long=False, **changes):
        step = catalog.step("5.10", series)
        kernel = builds.build_with_hold(source, step, kconfig.VERIFY).describe() | changes
        each = {"passed": passed, "patched": kernel, "rule_sets": rule_sets}
        summary = Summary(passed, "a guest", [{"part": part, **each} for part in parts], long)
        store.write(summary, tmp_path / f"results/{changes.get('arch', 'verify')}.json")
        return kernel

    return run


def place(tree, series="all", *more):
    out = tree.with_name("results") / "apply.json"
    return auditperf("apply", tree, "--series", series, "-n", "--no-compile", "--out", out, *more)


def rows(tree):
    return report.support_table([tree.with_name("results")]).rows


def check(tree, *more):
    return auditperf("report", "--check", tree.with_name("results"), *more)


@pytest.mark.parametrize(
    ("files", "title"),
    [
        ({}, "Linux 5.10.0"),
        (EL, "EL 9.6"),
        ({"debian.master/changelog": "linux (6.8.0-59.61) noble; urgency=low\n"}, "Ubuntu 24.04"),
        ({"debian.master/changelog": "linux (6.14.0-1.1) plucky; urgency=low\n"}, "Ubuntu plucky"),
        (
            EL | {"kernel/auditsc.c": '#pragma GCC optimize("unswitch-loops", "align-loops=16")\n'},
            "EL 9.6 with UEK's rule walk",
        ),
    ],
)
def test_a_tree_has_the_title_that_people_know(tmp_path, files, title):
    assert sources.title(make_tree(tmp_path / "linux", files)) == title


@pytest.mark.parametrize(
    ("config", "module"),
    [
        ('CONFIG_LSM="yama,apparmor,selinux"', "AppArmor"),
        ('CONFIG_LSM="smack,selinux,apparmor"', "SELinux"),
        ('CONFIG_DEFAULT_SECURITY="selinux"', "SELinux"),
        ('CONFIG_LSM="yama"', "none"),
    ],
)
def test_the_security_module_is_the_first_that_is_built(tmp_path, config, module):
    built = "\nCONFIG_SECURITY_SELINUX=y\nCONFIG_SECURITY_APPARMOR=y\n"
    kernel = build.Kernel(None, None, None, write(tmp_path, {"config": config + built}))
    assert kernel.security_module == module


def test_apply_and_verify_name_the_same_diff_and_nothing_of_the_tree(tree, verified, tmp_path):
    kernel, path = verified(), tmp_path / "results/apply.json"
    assert (place(tree), place(tree, "tuning"), place(tree)) == (0, 0, 0)
    every, tuning = json.loads(path.read_bytes())["placements"]
    assert every["kernel"].items() <= kernel.items()
    assert (every["verdict"], kernel["left_out"]) == ("placed", "audit: change 2")
    assert tuning["kernel"]["step"] == "tuning/1"
    assert not re.search(f"secret|{tmp_path}", path.read_text() + str(kernel))

    substitute(tree / "kernel/auditfilter.c", "long secret(void)", "int filter")
    assert place(tree) == 0
    assert kernel["placed"] != json.loads(path.read_bytes())["placements"][0]["kernel"]["placed"]
    assert auditperf("report", path) == 0
    assert "| EL 9.6 | x86-64 | 5.10.0 | all/2 | placed |  |" in path.with_suffix(".md").read_text()


def test_apply_stores_what_the_compiler_found(tree, monkeypatch):
    def broken(*_):
        raise compiling.Broken("the tree compiles, but not with these patches")

    for trial, status, cell in (
        (lambda *_: compiling.Trial("compiled fork.o with defconfig"), 0, "compiled"),
        (lambda *_: compiling.Trial("NOT COMPILED: no gcc"), 0, "placed"),
        (broken, 1, "FAILED"),
    ):
        monkeypatch.setattr(options.TrialRequest, "trial", trial)
        assert place(tree) == status
        assert rows(tree) == [["EL 9.6", "x86-64", "", "", "", cell, "1"]]


def test_apply_stores_a_conflict_and_spares_another_file(tree, tmp_path, capsys):
    write(tree, {"kernel/fork.c": "long knife(void);\n"})
    assert (place(tree), rows(tree)[0][5]) == (1, "FAILED")
    write(tmp_path, {"results/apply.json": "my notes\n"})
    assert place(tree) == 1
    assert "does not hold verdicts of `auditperf apply`" in capsys.readouterr().err
    assert (tmp_path / "results/apply.json").read_text() == "my notes\n"
    assert auditperf("apply", tree, "--series", "all", "--out", tmp_path / "new.json") == 1
    assert "--out needs --dry-run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("run", "cell"),
    [
        ({}, "verified"),
        ({"long": True, "parts": PARTS, "rule_sets": 10_000}, "verified, --long"),
        ({"long": True, "rule_sets": 10_000}, "verified"),
        ({"long": True, "parts": PARTS}, "verified"),
        ({"parts": USUAL_PARTS[1:]}, "compiled"),
        ({"rule_sets": 10}, "compiled"),
        ({"passed": False}, "FAILED"),
    ],
)
def test_only_a_whole_run_is_verified(tree, verified, run, cell):
    verified(**run)
    assert (place(tree), place(tree, "tuning")) == (0, 0)
    assert rows(tree) == [["EL 9.6", "x86-64", "ours", "SELinux", "placed", cell, "1"]]


def test_a_run_fills_only_its_own_row_and_its_own_series(tree, verified):
    verified("all/1")
    assert rows(tree) == []
    verified("tuning")
    verified(arch="arm64")
    assert [row[1:6] for row in rows(tree)] == [
        ["x86-64", "ours", "SELinux", "verified", ""],
        ["arm64", "ours", "SELinux", "", "verified"],
    ]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("5.10/all/0001*", "+int spoon;", "+int knife;", True),
        ("6.1/all/0001*", "+int spoon;", "+int knife;", True),
        ("pieces.toml", "[]", '["audit: change 1"]', True),
        ("renames.toml", "\n", '\nold = ["new"]\n', True),
        ("5.10/all/0001*", "reason", "a reason", False),
        ("6.1/tuning/0001*", "+int spoon;", "+int knife;", False),
        ("pieces.toml", "\n", '\n# A comment.\n"another series" = []\n', False),
    ],
)
def test_what_decides_the_placing_makes_a_result_stale(
    tree, verified, exported, file, old, new, stale
):
    patch = tree.with_name("one.patch")
    if exported:
        export(tree, patch)
    verified(str(patch) if exported else "all")
    suffix = ", as exported" if exported else ""
    assert (check(tree), *rows(tree)[0][5:]) == (0, f"verified{suffix}", "1")
    substitute(next(data.PATCHES.glob(file)), old, new)
    assert place(tree) == 0
    assert (check(tree), rows(tree)[0][5]) == (stale, ("stale" if stale else "verified") + suffix)


def test_an_analysis_of_a_users_tree_is_judged_alike(tree, verified, tmp_path):
    steps = Lineup([catalog.BASELINE, catalog.step("5.10", "all")]).describe()
    analysis = Analysis("5.10", "", [], "37 rules", {}, [], steps, [], kernels=[verified()])
    path = store.save(analysis, tmp_path)
    assert auditperf("report", "--check", path) == 0
    substitute(data.PATCHES / "renames.toml", "\n", '\nold = ["new"]\n')
    assert auditperf("report", "--check", path) == 1


def test_a_run_is_stale_once_apply_places_another_diff(tree, verified):
    verified()
    assert (place(tree), rows(tree)[0][5]) == (0, "verified")
    write(tree, {"kernel/fork.c": "/* An update. */\nint fork;\n"})
    assert (place(tree), rows(tree)[0][5]) == (0, "stale")


def test_verify_takes_the_base_that_apply_takes(tree):
    make_series(data.PATCHES / "5.10/index", FORK)
    shutil.rmtree(data.PATCHES / "6.1/all")
    shutil.rmtree(data.PATCHES / "6.1/all.tree")
    start = {"kernel/auditfilter.c": (tree / "kernel/auditfilter.c").read_text()}
    make_series(data.PATCHES / "6.1/all", FORK, FILTER, start=start)
    bases = [verify.Request(source=tree, series=name).settled().base for name in ("all", "index")]
    assert bases == ["6.1", "5.10"]


def test_the_rules_for_hooks_count_only_for_their_series(tree):
    before = [catalog.placing_inputs(name) for name in ("all", "tuning")]
    write(data.PATCHES, {"all.sites.toml": 'marker = "spoon"\n'})
    assert catalog.placing_inputs("all") != before[0]
    assert catalog.placing_inputs("tuning") == before[1]


def export(tree, patch):
    arguments = ("--source", tree, "--series", "all", "--no-compile", patch)
    assert auditperf("export", "--vendor", *arguments) == 0


def test_an_exported_patch_that_was_edited_is_not_current(tree, verified, tmp_path, capsys):
    export(tree, patch := tmp_path / "one.patch")
    digest = catalog.step("5.10", "all").digest
    assert f"Made from all/2 for 5.10, whose patches have the digest {digest}." in patch.read_text()
    patch.write_bytes(patch.read_bytes().replace(b"\n", b"\r\n"))
    kernel = verified(str(patch))
    assert (kernel["step"], kernel["left_out"], check(tree)) == (
        "one.patch/1",
        "audit: change 2",
        0,
    )
    substitute(patch, "+int spoon;", "+int knife;")
    verified(str(patch))
    assert check(tree) == 1
    assert "one.patch/1 was edited after its export" in capsys.readouterr().out


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_page_is_renewed_and_checked(tree, tmp_path, capsys, newline):
    page = tmp_path / "page.md"
    page.write_text(PAGE, newline=newline)
    assert place(tree, "tuning") == 0
    assert auditperf("report", tmp_path / "results", "--page", page) == 0
    assert check(tree, "--page", page) == 1
    assert "all on EL 9.6, x86-64: no result" in capsys.readouterr().err
    assert (place(tree), check(tree, "--page", page)) == (0, 1)
    assert "is not that of the results" in capsys.readouterr().err
    assert auditperf("report", tmp_path / "results", "--page", page) == 0
    assert check(tree, "--page", page) == 0
    before, after = PAGE.split("old\n")
    text = page.read_bytes().decode().replace(newline, "\n")
    assert (text.startswith(before), text.endswith(after), "\r" in text) == (True, True, False)
    assert '|  |  | placed | placed | 1 |\n\n- Note 1 is the patch "audit: change 2".\n' in text

    page.write_text("No markers.\n")
    assert auditperf("report", tmp_path / "results", "--page", page) == 1
    assert page.read_text() == "No markers.\n"


def test_a_failed_run_is_a_gap(tree, verified, tmp_path, capsys):
    verified(passed=False)
    assert check(tree, "--page", write(tmp_path, {"page.md": PAGE}) / "page.md") == 1
    assert "all on EL 9.6, x86-64: FAILED" in capsys.readouterr().err


def test_the_table_in_the_manual_is_that_of_the_stored_results():
    page = data.ROOT / "docs/rollout.md"
    made = support.page_with(report.support_table([data.RESULTS]), page)
    assert page.read_bytes() == made, "run: auditperf report results --page docs/rollout.md"


def test_the_readme_advises_all_only_where_it_is_verified():
    """It must leave the choice to the table, and any kernel that it names must be verified."""
    (advice,) = re.findall(r"^\| \*\*all\*\* \|.*", (data.ROOT / "README.md").read_text(), re.M)
    assert re.search(r"\(docs/rollout\.md#kernels\).* verified", advice)
    trees = [row[0] for row in report.support_table([data.RESULTS]).rows if "verified" in row[5]]
    for version in re.findall(r"\d+\.\d+", advice):
        assert any(re.search(rf" {re.escape(version)}\b", tree) for tree in trees), version
