"""Build, measure and verify patches to the Linux syscall audit path."""

__version__ = "0.2.0"
