"""Find a set of packages that breaks no rule and passes the checks."""
