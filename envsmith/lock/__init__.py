"""`envsmith lock`, `matrix show` and `matrix refresh`."""
