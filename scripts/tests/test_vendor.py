"""One patch for a vendor's build, and the comparison of symbol CRCs."""

import subprocess

import pytest

from auditperf.kernel import compiling, crcs
from auditperf.series import catalog, plan, sources, vendoring
from tiny_kernel import FILES, auditperf, failure, make_series, make_tree, snapshot, write

PRIVATE, PUBLIC, USER = "kernel/audit.h", "include/linux/fs_struct.h", "kernel/auditsc.c"
# The stand-in for genksyms gives each export the checksum of all that it is shown.
GENKSYMS = """\
#!/bin/sh
text=$(grep -v '^#' | grep 'struct\\|member\\|EXPORT')
for name in $(echo "$text" | sed -n 's/.*EXPORT_SYMBOL(\\(.*\\));/\\1/p'); do
	printf '#SYMVER %s 0x%08x\\n' $name $(echo "$text" | cksum | cut -d' ' -f1)
done
"""
KBUILD = """
c_flags = -I$(CURDIR)/include
defconfig olddefconfig prepare:
	test -e $(O)/.config || echo CONFIG_AUDITSYSCALL=y >$(O)/.config
%.o: %.c
	mkdir -p $(O)/$(@D) && gcc -w $(c_flags) -c -o $(O)/$@ $<
%.i: %.c
	mkdir -p $(O)/$(@D) && $(subst >,>$(O)/,$(cmd_cpp_i_c))
"""
STOCK = {
    "Makefile": FILES["Makefile"] + KBUILD,
    "scripts/genksyms/genksyms": GENKSYMS,
    PRIVATE: "struct context {\n\tint member1;\n};\n",
    PUBLIC: "struct fs_struct {\n\tint member1;\n};\n",
    USER: '#include "audit.h"\n\nint slow;\nEXPORT_SYMBOL(audit_log);\n',
    "include/linux/init_task.h": "#include <linux/fs_struct.h>\n",
    "fs/open.c": "#include <linux/init_task.h>\nEXPORT_SYMBOL(filp_open);\n",
    "vendor/Module.kabi_x86_64": "0x12345678\tfilp_open\tvmlinux\tEXPORT_SYMBOL\t\n",
}
MEMBER = ("};", "\tint member2;\n};")
STEPS = (
    {PUBLIC: MEMBER},
    {PRIVATE: MEMBER},
    {USER: ('"\n', '"\n#include "new.h"\n'), "kernel/new.h": "struct new { int member; };\n"},
    {"init/Kconfig": "config AUDIT_TEST\n"},
)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(plan, "pieces", lambda: {"audit: change 1": [], "audit: change 4": []})
    path = make_tree(tmp_path / "linux", STOCK)
    (path / "scripts/genksyms/genksyms").chmod(0o755)
    return path


def export(tree, *steps):
    series = make_series(tree.with_name("s"), *steps, start=STOCK)
    return "export", "--vendor", "--source", tree, "--series", series, tree.with_name("one.patch")


def test_apply_names_the_changed_crcs_that_are_on_the_list(tree, capsys):
    series = make_series(tree.with_name("s"), *STEPS, start=STOCK)
    assert auditperf("apply", tree, "--series", series, "--dry-run") == 0
    out, err = capsys.readouterr()
    assert "CRCs: 2 of 2 exported symbols change" in out
    assert "1 of those are on the kABI list vendor/Module.kabi_x86_64\n      filp_open\n" in out
    assert "export --vendor" in err


@pytest.mark.parametrize("command", [("git", "apply"), ("patch", "-p1", "-F0", "-i")])
def test_the_patch_keeps_every_crc_and_is_the_series_that_verify_takes(tree, capsys, command):
    before, patch = snapshot(tree), tree.with_name("one.patch")
    patch.touch()
    assert auditperf(*export(tree, *STEPS)) == 0
    out = capsys.readouterr().out
    assert "it changes struct fs_struct, which modules can see" in out
    assert "CRCs: 0 of 1 exported symbols change" in out
    assert snapshot(tree) == before

    built = plan.patched_files(tree, catalog.step("5.10", str(patch)).patches)
    subprocess.run([*command, patch], cwd=tree, check=True)
    assert built == {name: plan.read(tree, name) for name in (PRIVATE, USER, "kernel/new.h")}
    assert b"#ifndef __GENKSYMS__\n\tint member2;\n#endif\n};" in built[PRIVATE]
    assert (tree / PUBLIC).read_text() == STOCK[PUBLIC]
    assert not (tree / "init/Kconfig").exists()


def test_a_change_that_cannot_be_hidden_writes_nothing(tree, capsys):
    assert auditperf(*export(tree, {PRIVATE: ("int member1", "long member1")})) == 1
    out, err = capsys.readouterr()
    assert ("\n      audit_log\n" in out, "would change those CRCs" in err) == (True, True)
    assert not tree.with_name("one.patch").exists()


def test_a_visible_structure_is_never_hidden(tree, capsys):
    message, _ = failure(capsys, *export(tree, {PRIVATE: MEMBER}, {PUBLIC: MEMBER}))
    assert "it changes struct fs_struct, which modules can see" in message


@pytest.mark.parametrize("config", ["", "CONFIG_AUDITSYSCALL=y\nCONFIG_GENDWARFKSYMS=y\n"])
def test_crcs_that_cannot_be_compared_are_not_said_to_be_kept(tree, capsys, config):
    write(tree, {".config": config} if config else {"scripts/genksyms/genksyms": "#!/bin/sh\n"})
    arguments = export(tree, *STEPS)
    assert auditperf(*arguments) == 1
    assert "CRCS NOT COMPARED" in capsys.readouterr().out
    assert auditperf(*arguments, "--no-compile") == 0


def test_only_an_empty_file_or_our_own_is_replaced(tree, capsys):
    arguments = (*export(tree, *STEPS), "--no-compile")
    assert (auditperf(*arguments), auditperf(*arguments)) == (0, 0)
    tree.with_name("one.patch").write_text("my own work\n")
    assert "auditperf did not write it" in failure(capsys, *arguments)[0]
    assert "--module does not go with --vendor" in failure(capsys, *arguments, "--module")[0]


@pytest.mark.parametrize(
    "text",
    [
        "0x1234abcd\tfilp_open\tvmlinux\tEXPORT_SYMBOL\n0x1234abce\tpath_put\tvmlinux\tX\n",
        "\ufeff[rhel9_x86_64_stablelist]\r\n\tfilp_open\r\n\r\n\tpath_put\r\n",
    ],
)
def test_both_kinds_of_list_are_read(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert crcs.read_list(tmp_path / "list", "list").symbols == {"filp_open", "path_put"}


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("base", sources.bases())
def test_the_real_genksyms_sees_the_series_and_not_the_vendors_patch(base, tmp_path):
    tree, patch = sources.get(base).path, tmp_path / "all.patch"
    assert auditperf("export", "--vendor", "--base", base, "--series", "all", patch) == 0
    assert "borrowers" not in patch.read_text()
    subprocess.run(["patch", "-p1", "-F0", "--dry-run", "-i", patch], cwd=tree, check=True)
    unguarded = vendoring.plan_for(tree, "all", base).files
    trial = compiling.compile_touched(tree, unguarded, compiling.Toolchain())
    assert "audit_log_start" in trial.comparison.changed
