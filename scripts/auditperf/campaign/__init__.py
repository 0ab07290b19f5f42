"""Interleaved reboots of a bench host: the bundle that runs them, and their report."""
