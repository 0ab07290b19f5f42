"""From a patched tree to a kernel."""
