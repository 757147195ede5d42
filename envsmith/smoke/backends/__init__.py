"""The places where a smoke test can run."""
