"""Get a wheel on disk for every locked package."""
