"""Finding the lock's Python."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import COMMAND, PYTHON, envsmith, program


@pytest.mark.parametrize("variable", ["PYENV_ROOT", "UV_PYTHON_INSTALL_DIR"])
def test_a_folder_of_pythons_that_cannot_be_read_is_passed_over(index, variable):
    envsmith("lock", "--gpu", "a100", "--python", PYTHON, "--without", "deepspeed").ok()
    Path("closed").mkdir(mode=0)
    # Without its capabilities, root is bound by a folder's mode as anyone is.
    plain = [] if os.geteuid() else [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    search_path = os.pathsep.join([os.path.dirname(COMMAND[0]), os.environ["PATH"]])
    result = subprocess.run(
        [*plain, *COMMAND, "build", "--into", "venv"],
        env={**os.environ, variable: os.path.abspath("closed/pythons"), "PATH": search_path},
        capture_output=True,
        text=True,
    )
    Path("closed").chmod(0o700)
    assert result.returncode == 0, result.stderr
