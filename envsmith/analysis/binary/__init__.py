"""Compiled code: its symbols, its GPU kernels, and whether it loads."""
