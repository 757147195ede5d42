"""What importing a module executes, worked out from sources that are never run."""
