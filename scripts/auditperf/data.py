"""Finds the patches, configs, selftests and results, in a checkout or an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parents[1]
PATCHES = ROOT / "patches"
CONFIGS = ROOT / "kernel-config"
SELFTESTS = ROOT / "selftests"
RESULTS = ROOT / "results"
