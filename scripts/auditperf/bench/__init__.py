"""Measures what audit adds to a syscall on each step, and reports it from the raw samples."""
