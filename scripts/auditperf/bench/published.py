"""What the study published. None of it was measured by us."""

SOURCE = (
    'Figures marked "study" are from Ankur Arora, "Syscall latency... and some uses of speculative '
    'execution", Oracle Linux Blog, 2023: getpid on UEK kernels and a 3.5 GHz Skylake-X, under 37 '
    "rules that are not published."
)
BASE = "5.10"
GHZ, IPC = 3.5, 2.18
INSTRUCTIONS = {"baseline": 1639.17, "tuning/3": 1342.04}
MEDIAN_NS = {"baseline": 207.80, "tuning/1": 198.80, "tuning/2": 184.25, "tuning/3": 177.62}
SIZES = {"audit_entry": 408, "audit_context": 920}
PERF_COLUMNS = (
    *("cycles", "instructions", "IPC", "branches", "branch-misses"),
    *("L1-dcache-loads", "L1-dcache-load-misses"),
)
PERF_STAT = {
    "UEK5": (672.90, 1622.08, 2.41, 321.20, 0.51, 401.32, 2.28),
    "UEK6": (761.65, 1639.17, 2.18, 328.21, 1.37, 404.35, 7.99),
    "UEK6 + 3 patches": (669.09, 1342.04, 2.03, 328.19, 0.56, 384.31, 5.77),
}
PERF_STAT_OF = {"baseline": "UEK6", "tuning/3": "UEK6 + 3 patches"}
SPREAD = {"UEK5": 1.58, "UEK6": 1.91}
CORRELATIONS = {
    ("time", "spread"): "0.22 (UEK5), 0.61 (UEK6)",
    ("misses", "spread"): "not given",
    ("time", "misses"): "0.74 (both)",
}
