"""From a patched tree to a kernel: configs, builds, packages and guests."""
