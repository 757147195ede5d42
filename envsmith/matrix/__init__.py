"""The curated facts in matrices/, loaded and validated."""
