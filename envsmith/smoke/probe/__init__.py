"""The checks that run inside the environment under test.

This package is copied into the environment and run by its interpreter, under another name. So it
imports nothing of envsmith, uses relative imports, and keeps to Python 3.8.
"""
