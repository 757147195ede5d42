"""Facts about compiled code."""
