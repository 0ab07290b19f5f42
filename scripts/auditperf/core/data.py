"""Finds the patches, configs, selftests and results, in a checkout or an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parents[1]
PATCHES = ROOT / "patches"
CONFIGS = ROOT / "kernel-config"
SELFTESTS = ROOT / "selftests"
PERF_STAT = ROOT / "scripts/perf-stat"
RESULTS = ROOT / "results"
