import subprocess

import pytest

from auditperf.kernel import kconfig, packaging
from auditperf.series import catalog, sources
from tiny_kernel import auditperf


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


def test_a_guest_kernel_is_not_packaged_by_accident(capsys):
    assert auditperf("package", "--series", "tuning", "--format", "deb") == 1
    assert "--config /boot/config-" in capsys.readouterr().err


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("base", ["5.10", "7.3"])
def test_packages_hold_a_kernel_of_their_version(base, tmp_path):
    options = ("--base", base, "--step", "tuning/2", "--profile", "bench", "--output", tmp_path)
    assert auditperf("package", *options, "--format", "deb", "--format", "rpm") == 0
    release = f"{sources.get(base).version}-auditperf-tuning-2"
    (deb,), (rpm,) = tmp_path.glob("*.deb"), tmp_path.glob("*.rpm")
    subprocess.run(["dpkg-deb", "-x", deb, tmp_path / "root"], check=True)
    assert f"{release} (".encode() in (tmp_path / f"root/boot/vmlinuz-{release}").read_bytes()
    listing = subprocess.check_output(["rpm", f"--dbpath={tmp_path}/db", "-qlp", rpm], text=True)
    assert any("vmlinuz" in line and release in line for line in listing.splitlines())
