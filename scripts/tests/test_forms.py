"""The forms of a patch, one for each base, add the same code, and `save` keeps them so."""

import re
import tomllib
from difflib import SequenceMatcher
from itertools import pairwise

import pytest

from auditperf.core import data
from auditperf.series import catalog, code, fitting, plan, sources
from auditperf.series.git import Repository
from tiny_kernel import (
    AUDITSC,
    auditperf,
    failure,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    substitute,
    write,
)

FILE = "kernel/auditsc.c"
RENAMES = [group for groups in fitting.renames().same.values() for group in groups]
NEWEST_NAMES = {name: group[-1] for group in RENAMES for name in group}


def plain(line):
    return " ".join(fitting.respelled(line, NEWEST_NAMES).split())


def added_lines(patch):
    """Each as its file and text, with the function that it is in and whether it is only moved."""
    hunks, added = code.parse_patch(patch.path), []
    removed = {(hunk.file, plain(line)) for hunk in hunks for line in hunk.side("-")}
    for hunk in hunks:
        function = code.name_of(hunk.heading)
        for mark, text in ((line[0], line[1:]) for line in hunk.lines if line[0] != "-"):
            if re.match(r"[A-Za-z_]", text) and not code.LABEL.match(text):
                function = code.name_of(text)
            if mark == "+" and text.strip():
                line = (hunk.file, plain(text))
                added.append((line, function and f"{function}()", line in removed))
    return added


def drift(name, older, newer):
    """The lines that only one of two bases' forms adds, by function, file or missing patch."""
    forms = [{p.subject: p for p in catalog.load(base, name).patches} for base in (older, newer)]
    found = {subject: ["only one has it"] for subject in forms[0].keys() ^ forms[1].keys()}
    for subject in forms[0].keys() & forms[1].keys():
        old, new = (added_lines(form[subject]) for form in forms)
        texts = ([line for line, *_ in side] for side in (old, new))
        for tag, at, end, to, stop in SequenceMatcher(None, *texts, False).get_opcodes():
            for base, lines in ((older, old[at:end]), (newer, new[to:stop])):
                for (file, text), function, is_moved in lines:
                    if tag != "equal" and not is_moved:
                        place = function or file
                        found.setdefault(place, []).append(f'{base}, "{subject}": {text}')
    return found


def test_the_forms_differ_only_where_the_bases_need_it():
    allowed = tomllib.loads((data.PATCHES / "differences.toml").read_text())
    expected = {
        (name, base, place)
        for name in allowed
        for base in allowed[name]
        for place in allowed[name][base]
    }
    found = {}
    for name in {name for base in sources.all_bases() for name in catalog.names(base)} - {"all"}:
        for older, newer in pairwise(b for b in sources.all_bases() if name in catalog.names(b)):
            found |= {(name, newer, at): lines for at, lines in drift(name, older, newer).items()}
    unexplained = [f"{key}: {line}" for key in sorted({*found} - expected) for line in found[key]]
    assert not unexplained, "\n".join(["not in patches/differences.toml:", *unexplained])
    assert expected <= {*found}, "patches/differences.toml lists a difference that has gone"


def test_all_lists_the_whole_of_each_series_that_it_names():
    for base in (base for base in sources.bases() if "all" in catalog.names(base)):
        listed = catalog.load(base, "all").patches
        names = dict.fromkeys(patch.path.parent.name for patch in listed)
        assert list(listed) == [p for name in names for p in catalog.load(base, name).patches]


def test_each_optional_piece_is_a_patch_and_comes_after_what_it_builds_on():
    subjects = [patch.subject for patch in catalog.load(sources.bases()[-1], "all").patches]
    for subject, needed in plan.pieces().items():
        assert set(needed) <= set(subjects[: subjects.index(subject)])


FIRST = {FILE: ("line5;", "five;\nint ours1;\nint ours2;\nint ours3;")}
SECOND = {FILE: ("line20;", "twenty;")}
THIRD = {"kernel/audit_new.c": "int new;\n"}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """7.3's series as a tree. 5.10 has other stock code, older names, and a patch less."""
    monkeypatch.setattr(data, "PATCHES", tmp_path / "patches")
    old = {FILE: AUDITSC.replace("line3;", "old3;").replace("line30;", "old30;")}
    old["kernel/audit.h"] = "int AUDIT_DISABLED;\n"
    bases = {"5.10": (old, FIRST, SECOND), "6.12": ({}, FIRST, SECOND, THIRD)}
    trees = {}
    for base, (stock, *steps) in (bases | {"7.3": bases["6.12"]}).items():
        path = make_series(data.PATCHES / base / "s", *steps, start=stock)
        listing = "".join(f"../s/{name}\n" for name in (path / "series").read_text().split())
        write(path.parent, {"base.toml": "", "all/series": f"# Together.\n{listing}"})
        trees[base] = sources.Source(base, "", str(make_tree(tmp_path / base, stock)))
    monkeypatch.setattr(sources, "get", lambda base, *_, **__: trees[base])
    assert auditperf("edit", "--base", "7.3", "--series", "s", tmp_path / "work") == 0
    return Repository(tmp_path / "work")


def amend(work, number, old=None, new=None, *options):
    later = work.git("rev-list", "--reverse", "base..HEAD").split()[number - 1 :]
    work.git("reset", "--hard", later.pop(0))
    if old:
        substitute(work.path / FILE, old, new)
    work.git("commit", "-a", "--amend", "--no-edit", *options)
    for commit in later:
        work.git("cherry-pick", commit)


def subjects(base, name="s"):
    return [patch.subject.removeprefix("audit: ") for patch in catalog.load(base, name).patches]


def test_a_change_reaches_the_same_patch_of_each_base_in_its_own_names(work, capsys):
    amend(work, 1, "ours2;", "ours2 = AUDIT_STATE_DISABLED;")
    assert auditperf("save", work.path) == 0
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "carried to 5.10: audit: change 1",
        "carried to 6.12: audit: change 1",
    ]
    first, second = (patch.path.read_text() for patch in catalog.load("5.10", "s").patches)
    assert "+int ours2 = AUDIT_DISABLED;" in first
    assert " int old3;" in first
    assert "ours2" not in second
    assert catalog.step("6.12", "s").digest == catalog.step("7.3", "s").digest


def test_a_new_subject_renames_the_files_of_each_base_and_of_all(work):
    amend(work, 2, None, None, "-m", "audit: renamed\n\nA better reason.")
    assert auditperf("save", work.path) == 0
    for base in sources.bases():
        assert subjects(base)[1] == "renamed"
        assert catalog.load(base, "all").patches == catalog.load(base, "s").patches
        assert catalog.load(base, "s").patches[1].body == "A better reason."
        assert not list((data.PATCHES / base / "s").glob("*change-2*"))
    assert (data.PATCHES / "7.3/all/series").read_text().startswith("# Together.\n")


def test_new_and_dropped_patches_are_carried_but_not_one_that_a_base_lacks(work):
    work.git("rebase", "--onto", "base", "HEAD~2")
    substitute(work.path / FILE, "line38;", "last;")
    work.commit("audit: last")
    assert auditperf("save", work.path) == 0
    assert subjects("5.10", "all") == ["change 2", "last"]
    assert subjects("6.12", "all") == ["change 2", "change 3", "last"]
    text = "".join(patch.path.read_text() for patch in catalog.load("5.10", "s").patches)
    assert "ours" not in text
    assert "audit_new" not in text


def test_a_patch_that_only_the_other_base_has_is_kept(work, tmp_path):
    assert auditperf("edit", "--base", "5.10", "--series", "s", tmp_path / "old") == 0
    amend(Repository(tmp_path / "old"), 2, "twenty;", "score;")
    assert auditperf("save", tmp_path / "old") == 0
    _, second, third = catalog.load("7.3", "s").patches
    assert "+int score;" in second.path.read_text()
    assert third.files == ["kernel/audit_new.c"]


def test_a_base_without_the_changed_patch_is_named_and_left_alone(work, capsys):
    before = snapshot(data.PATCHES / "5.10")
    amend(work, 3, "line38;", "last;")
    assert auditperf("save", work.path) == 0
    assert "not carried to 5.10, which lacks it: audit: change 3" in capsys.readouterr().out
    assert snapshot(data.PATCHES / "5.10") == before


def test_a_change_that_one_base_cannot_take_saves_nothing(work, capsys):
    before, old = snapshot(data.PATCHES), snapshot(data.PATCHES / "5.10")
    amend(work, 2, "line30;", "thirty;")
    message, _ = failure(capsys, "save", work.path)
    assert '5.10: kernel/auditsc.c after "audit: change 2" differs at line 33' in message
    assert "6.12" not in message
    assert snapshot(data.PATCHES) == before
    assert auditperf("save", work.path, "--skip-base", "5.10") == 0
    assert snapshot(data.PATCHES / "5.10") == old
    assert not drift("s", "6.12", "7.3")


def test_another_order_is_not_carried(work, capsys):
    first, second, third = work.git("rev-list", "--reverse", "base..HEAD").split()
    work.git("reset", "--hard", "base")
    work.git("cherry-pick", second, first, third)
    assert (
        '6.12: it has "audit: change 1" in another order' in failure(capsys, "save", work.path)[0]
    )


def test_a_change_that_is_not_carried_is_seen_as_drift(work):
    assert drift("s", "5.10", "6.12").keys() == {"audit: change 3"}
    amend(work, 1, "ours2;", "other;")
    assert auditperf("save", work.path, "--no-carry") == 0
    assert drift("s", "6.12", "7.3") == {
        "ours2()": ['6.12, "audit: change 1": int ours2;'],
        "other()": ['7.3, "audit: change 1": int other;'],
    }
