"""Measures kernels against each other: one engine, one result, and a module for each suite."""
