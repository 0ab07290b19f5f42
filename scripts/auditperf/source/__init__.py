"""From a base and a series to a patched tree. It holds the one patch applier."""
