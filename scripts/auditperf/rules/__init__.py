"""A user's rule files and logs: what they cost, and how to make them cheaper."""
