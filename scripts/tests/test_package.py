import fnmatch
import subprocess

import pytest

from auditperf.kernel import kconfig, packaging
from auditperf.series import catalog, sources
from tiny_kernel import auditperf, make_tree


def test_every_step_has_its_own_version():
    steps = [catalog.BASELINE, *catalog.load("5.10", "tuning").steps, catalog.Step("My_Fix/1")]
    assert [packaging.local_version(step).removeprefix("-auditperf-") for step in steps] == [
        *("baseline", "tuning-1", "tuning-2", "tuning-3", "my-fix-1")
    ]


@pytest.mark.parametrize(("modules", "benchmark"), [("y", "m"), ("n", "y")])
def test_the_users_config_gains_only_audit_and_the_module(tmp_path, modules, benchmark):
    (tmp_path / "config").write_text(f"# CONFIG_AUDIT is not set\nCONFIG_MODULES={modules}\n")
    for module in (False, True):
        profile = packaging.host_profile(tmp_path / "config", "gcc", module=module)
        assert kconfig.options(kconfig.merge(profile.start(), profile.wanted())) == {
            "CONFIG_AUDIT": "y",
            "CONFIG_AUDITSYSCALL": "y",
            "CONFIG_MODULES": modules,
            **({"CONFIG_DEBUG_FS": "y", "CONFIG_AUDIT_BENCHMARK": benchmark} if module else {}),
        }


EL = {"Makefile.rhelver": "RHEL_MAJOR = 9\nRHEL_MINOR = 6\n\nRHEL_RELEASE = 570.32.1\n"}
UBUNTU = {
    "debian.master/changelog": "linux (5.10.0-185.195) jammy; urgency=medium\n",
    "Makefile": "VERSION = 5\nPATCHLEVEL = 10\nSUBLEVEL = 200\nEXTRAVERSION =\n",
}
HWE = UBUNTU | {
    "debian/debian.env": "DEBIAN=debian.hwe\n",
    "debian.hwe/changelog": "linux-hwe (5.10.0-59.61~22.04.1) jammy; urgency=medium\n",
}
CANDIDATE = {"Makefile": "VERSION = 5\nPATCHLEVEL = 10\nSUBLEVEL = 0\nEXTRAVERSION = -rc3\n"}
UEK_CONFIG = "# Linux/x86_64 5.10.0-300.163.el9uek.x86_64 Kernel Configuration\n"
SPEC = "Name: kernel\nVersion: %(echo %{KERNELRELEASE})\nRelease: %{pkg_release}\n"


@pytest.mark.parametrize(
    ("files", "config", "release"),
    [
        (EL, 'CONFIG_BUILD_SALT="5.10.0-503.el9.x86_64"', "5.10.0-570.32.1.el9_6"),
        (UBUNTU, "", "5.10.0-185.195"),
        (HWE, "", "5.10.0-59.61"),
        (CANDIDATE, "", "5.10.0-rc3"),
        ({}, UEK_CONFIG, "5.10.0-300.163.el9uek"),
        ({}, '# Linux/x86 5.10.9 Kernel\nCONFIG_BUILD_SALT="5.10.0-32-amd64"', "5.10.0-32-amd64"),
        ({}, 'CONFIG_BUILD_SALT="6.1.0-45-amd64"', "5.10.0-0"),
    ],
)
def test_the_vendors_release_is_kept(tmp_path, files, config, release):
    assert packaging.vendor_release(make_tree(tmp_path, files), config) == release


def rpm_order(one, other):
    script = f"%{{lua: print(rpm.vercmp('{one}', '{other}'))}}"
    return int(subprocess.check_output(["rpm", "--eval", script]))


@pytest.mark.long
def test_rpm_ranks_ours_above_its_source_and_below_each_update(tmp_path):
    release = packaging.release_of("5.14.0-570.32.1.el9_6", "9" * 16, catalog.Step("all/9"), "rpm")
    tree = make_tree(tmp_path, {"scripts/package/kernel.spec": SPEC})
    (spec,) = packaging.rpm_templates(tree, release).values()
    ours = "-".join(line.split()[1] for line in spec.decode().splitlines()[1:])
    assert rpm_order(ours, "5.14.0-570.32.1.el9_6") == 1
    for update in ("570.33.1.el9_6", "570.32.1.el9_6.1", "570.32.1.0.1.el9_6", "611.5.1.el9_7"):
        assert rpm_order(ours, f"5.14.0-{update}") == -1


def test_a_release_names_its_build_and_still_matches_a_campaign(tmp_path):
    step, vendor = catalog.Step("all/9"), "5.14.0-570.el9_6"
    one, other = (packaging.release_of(vendor, inputs, step, "deb") for inputs in ("ab12", "cd34"))
    assert (one, one != other) == ("5.14.0-570.el9.6.bab12-auditperf-all-9", True)
    assert fnmatch.fnmatch(one, f"*{packaging.local_version(step)}")
    tree = make_tree(tmp_path, {"scripts/package/mkspec": "\tVersion: $ALL\n\tRelease: $(cat)\n"})
    assert packaging.rpm_templates(tree, one) == {
        "scripts/package/mkspec": b"\tVersion: 5.14.0\n\tRelease: 570.el9.6.bab12.auditperf.all.9\n"
    }


def test_a_guest_kernel_is_not_packaged_by_accident(capsys):
    assert auditperf("package", "--series", "tuning", "--format", "deb") == 1
    assert "--config /boot/config-" in capsys.readouterr().err


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("base", ["5.10", "7.3"])
def test_packages_hold_a_kernel_of_their_version(base, tmp_path):
    options = ("--base", base, "--step", "tuning/2", "--profile", "bench", "--output", tmp_path)
    assert auditperf("package", *options, "--format", "deb", "--format", "rpm") == 0
    (deb,), (rpm,) = tmp_path.glob("*.deb"), tmp_path.glob("*.rpm")
    release, version = (
        deb.name.removeprefix("linux-image-").split("_")[0],
        sources.get(base).version,
    )
    assert fnmatch.fnmatch(release, f"{version}-0.b??????-auditperf-tuning-2")
    assert fnmatch.fnmatch(rpm.name, f"kernel-{version}-0.b??????.auditperf.tuning.2.*")
    subprocess.run(["dpkg-deb", "-x", deb, tmp_path / "root"], check=True)
    assert f"{release} (".encode() in (tmp_path / f"root/boot/vmlinuz-{release}").read_bytes()
    listing = subprocess.check_output(["rpm", f"--dbpath={tmp_path}/db", "-qlp", rpm], text=True)
    assert any("vmlinuz" in line and release in line for line in listing.splitlines())
