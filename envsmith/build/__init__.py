"""Turn a lock into a virtual environment or an image."""
