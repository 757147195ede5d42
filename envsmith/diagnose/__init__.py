"""Name the cause of a failure from what it printed."""
