"""The compatibility matrix: the facts in matrices/, loaded and validated."""
