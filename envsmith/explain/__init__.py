"""`envsmith explain`: name the cause of a failure from its log."""
