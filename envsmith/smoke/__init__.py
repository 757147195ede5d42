"""Run the probe inside an environment and judge what it saw."""
