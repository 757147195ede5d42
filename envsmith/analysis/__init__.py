"""Check a fixed set of packages from their files, without installing or running them.

checker.py is the entry point. It takes a `Site`, made of wheels (wheels.py), sdists (sdists.py) or
an environment (installed.py), and runs imports/, binary/, collisions.py and rule_check.py on it.
"""
