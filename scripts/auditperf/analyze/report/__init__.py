"""The report: sections made from a stored analysis, as HTML, Markdown and JSON."""
