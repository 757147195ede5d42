"""The smoke test: run the probe inside an environment, and report what it found."""
