"""Clients for Docker and Podman, container registries and OCI image layouts."""
