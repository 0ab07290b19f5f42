"""The sections of the report of `analyze`."""
