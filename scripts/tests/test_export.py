import email
import email.policy

import pytest

from auditperf.bench import store
from auditperf.bench.result import Result, Sample, StepInfo
from auditperf.series import catalog, exporting, git, plan
from tiny_kernel import (
    auditperf,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    substitute,
)

STEPS = ({"kernel/auditsc.c": ("line5;", "five;")}, {"kernel/auditsc.c": ("line30;", "thirty;")})


@pytest.fixture
def export(tmp_path):
    tree = make_tree(tmp_path / "linux", {"scripts/checkpatch.pl": "exit 0;\n"})
    patches = make_series(tmp_path / "two", *STEPS)
    (tmp_path / "results").mkdir()

    def run(*options):
        fixed = ("--source", tree, "--series", patches, "--results", tmp_path / "results")
        return auditperf("export", *fixed, "--base", "5.10", *options, tmp_path / "out")

    return run


def stored(directory, *, digest=True):
    step = catalog.step("5.10", str(directory.with_name("two")))
    taken = [
        Sample("icount", step, 0, "2026-01-02", case, "getpid", None, True, "call", [count])
        for step, case, count in (
            ("baseline", "37 rules", 1500),
            ("two/2", "37 rules", 321),
            ("baseline", "no audit context", 100),
            ("baseline", "zero rules", 200),
        )
    ]
    steps = [StepInfo("baseline", "baseline", ""), StepInfo("two/2", step.title, "two/1")]
    kernels = [{"version": "5.10.0", "compiler": "gcc 12", "profile": "bench", "step": "two/2"}]
    if digest:
        kernels[0]["patches"] = step.digest
    result = Result(
        "steps", "5.10", "auditperf bench", {"cpu": "any"}, kernels, steps, [], [], taken
    )
    store.save(result, directory)


def test_mails_carry_author_base_figures_and_selftests_and_apply(tmp_path, export):
    repository = git.Repository.create(tmp_path / "linux", "base")
    stored(tmp_path / "results")
    assert export("--author", "Zoë Example <zoe@example.org>", "-v", "2") == 0
    paths = sorted((tmp_path / "out").glob("*.patch"))
    mails = [email.message_from_bytes(p.read_bytes(), policy=email.policy.default) for p in paths]
    assert {mail["From"] for mail in mails} == {"Zoë Example <zoe@example.org>"}
    assert mails[0]["Subject"] == "[PATCH v2 0/4] audit: some changes"
    letter = mails[0].get_content()
    assert letter.startswith("What they are for.")
    assert ["unpatched", "1,500"] in [line.split() for line in letter.splitlines()]
    assert ["patches", "1-2", "321", "-1,179", "(-78.6%)"] in [
        line.split() for line in letter.splitlines()
    ]
    assert letter.endswith(f"\nbase-commit: {git.head(repository.path)}\n")
    tagged = ["\n\nAssisted-by: LLM\n---\n" in mail.get_content() for mail in mails[1:]]
    assert tagged == [False, False, True, True]  # The user's own two, and our selftests.
    assert not any("Signed-off-by" in mail.get_content() for mail in mails)
    repository.am(catalog.load("5.10", str(tmp_path / "out")).patches)
    assert (repository.path / "tools/testing/selftests/audit/Makefile").exists()


def test_figures_outlast_a_new_message(tmp_path, export):
    stored(tmp_path / "results")
    substitute(next(tmp_path.glob("two/0002*")), "audit: change 2", "audit: say it better")
    assert export("--no-selftests") == 0
    assert "321" in (tmp_path / "out" / catalog.COVER).read_text()


@pytest.mark.parametrize("digest", [True, False])
def test_figures_of_other_or_unknown_code_are_not_passed_off(tmp_path, export, capsys, digest):
    stored(tmp_path / "results", digest=digest)
    if digest:
        substitute(next(tmp_path.glob("two/0001*")), "+int five;", "+long five;")
    assert export("--no-selftests") == 0
    letter = (tmp_path / "out" / catalog.COVER).read_text()
    assert exporting.NO_FIGURES in letter
    assert "321" not in letter
    assert "no stored result" in capsys.readouterr().err


def test_patches_are_refitted_to_the_tree(tmp_path, export):
    substitute(tmp_path / "linux/kernel/auditsc.c", "line5;", "five;")
    substitute(tmp_path / "linux/kernel/auditsc.c", "line33;", "mine;")
    assert export("--no-selftests") == 0
    (change,) = plan.best(tmp_path / "linux", str(tmp_path / "out"), fuzz=0).changes
    assert (change.subject, change.status) == ("audit: change 2", "applies")
    assert '"audit: change 1"' in " ".join((tmp_path / "out" / catalog.COVER).read_text().split())


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("linux/kernel/auditsc.c", "line5;", "mine;", "does not fit"),
        (f"two/{catalog.COVER}", "What they are for.", "*** BLURB HERE ***", "write the subject"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, export, capsys, file, old, new, cause):
    substitute(tmp_path / file, old, new)
    assert export() == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_checkpatch_complaint_fails_the_export(tmp_path, export, capsys):
    script = 'print "x:1: WARNING:LONG_LINE: too long\\n"; exit 1;\n'
    (tmp_path / "linux/scripts/checkpatch.pl").write_text(script)
    assert export("--no-selftests") == 1
    assert "LONG_LINE" in capsys.readouterr().out


@pytest.mark.parametrize("options", [(), ("--optional",)])
def test_an_optional_patch_is_left_out_of_every_part(tmp_path, export, options):
    listing = tmp_path / "two/series"
    listing.write_text(f"# optional: 0002-audit-change-2.patch\n{listing.read_text()}")
    stored(tmp_path / "results")
    assert export("--no-selftests", *options) == 0
    count, letter = 1 + len(options), (tmp_path / "out" / catalog.COVER).read_text()
    assert len(catalog.load("5.10", str(tmp_path / "out")).patches) == count
    assert f"[PATCH 0/{count}]" in letter
    assert f"changed, {count} insertion" in letter
    assert ("\n  audit: change 2" in letter, "321" in letter) == (bool(options),) * 2
    assert ("Left out as optional" in " ".join(letter.split())) != bool(options)
    assert len(catalog.step("5.10", str(tmp_path / "two")).patches) == 2
