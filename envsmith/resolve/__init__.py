"""Turn a request into a lock."""
