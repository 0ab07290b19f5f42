"""From kernels to raw samples: one round runner, and a collector for each suite."""
