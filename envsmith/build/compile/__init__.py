"""Compile CUDA extensions against the locked torch."""
