"""Installed environments, laid out by hand."""

import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support.wheels import make_wheel


def make_environment(prefix, packages=(), wheels=()):
    """Each package is a name, a version, its requirements and its files. Gives site-packages."""
    site = prefix.absolute() / f"lib/python3.{sys.version_info.minor}/site-packages"
    site.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for wheel in [*wheels, *(make_wheel(Path(folder), *package) for package in packages)]:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
    return site
