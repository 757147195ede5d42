"""The data that every feature shares: the request, the target, the lock and the settings."""
