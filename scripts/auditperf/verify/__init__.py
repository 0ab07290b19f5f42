"""Shows that a patched kernel emits the same audit records as its base."""
