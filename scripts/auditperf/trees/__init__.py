"""Moves a series between patch files and kernel trees, and checks it on the way."""
