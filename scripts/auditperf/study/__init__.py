"""The study's analysis: layout, generated code, cache placement, perf and campaigns."""
