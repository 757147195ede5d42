import sys

import pytest

from tests.support.commands import PYTHON

needs_own_python = pytest.mark.skipif(
    not sys.version.startswith(f"{PYTHON}."),
    reason="pip-tools locks only for the Python that runs it",
)
