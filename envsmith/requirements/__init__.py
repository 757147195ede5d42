"""Read the files in which projects list their packages, with no network and running no code."""
