"""Booting a kernel and running a job in it."""
