"""Bases, patches and the one patch applier; applying, editing and exporting a series."""
