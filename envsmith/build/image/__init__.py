"""Assemble an OCI image from wheels, with no Dockerfile."""
