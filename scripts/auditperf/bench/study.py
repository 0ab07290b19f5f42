"""The published figures that the steps are set beside. None of them was measured by us."""

SOURCE = (
    'The study column is from Ankur Arora, "Syscall latency... and some uses of speculative '
    'execution", Oracle Linux Blog, 2023: the whole getpid on UEK6 and Skylake-X, under 37 rules '
    "that are not published. Its ns are medians over reboots."
)
BASE = "5.10"
INSTRUCTIONS = {"baseline": 1639.17, "tuning/3": 1342.04}
MEDIAN_NS = {"baseline": 207.80, "tuning/1": 198.80, "tuning/2": 184.25, "tuning/3": 177.62}
