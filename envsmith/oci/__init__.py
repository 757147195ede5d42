"""Clients for container engines, registries and image layouts."""
