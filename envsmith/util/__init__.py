"""Plumbing that knows nothing of GPUs: files, URLs, YAML, programs, threads and the cache."""
