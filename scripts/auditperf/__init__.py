"""Build, measure and verify patches to the Linux syscall audit path."""
