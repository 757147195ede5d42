"""The names of envsmith's files in a project's folder."""

from pathlib import Path

DEFAULT_LOCK = Path("pylock.toml")
SETTINGS_FILE = Path("envsmith.yaml")
