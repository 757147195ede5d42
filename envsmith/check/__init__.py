"""`envsmith check` and `envsmith inspect`."""
