"""Attach smoke test reports to an image, sign them, and read them back."""
