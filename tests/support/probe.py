"""Ways to run less than the whole probe: one real check, or a stand-in for them all.

The stand-in is for environments whose torch is one too. It runs where the real one would.
It fails if `broken` is installed, and waits if `stuck` is.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from envsmith.smoke import launch
from envsmith.smoke.probe.plan import CHECKS, LINE_PREFIX

_PROGRAM = """
import importlib.util, json, os, sys, time
prefix, names = json.loads(sys.argv[1])
has = importlib.util.find_spec
def say(**event):
    print(prefix + json.dumps(event), flush=True)
for name in names:
    say(starting=name)
    time.sleep(600 if has("stuck") else 0)
    fails = name == "extensions" and has("broken")
    status = "failed" if fails else "skipped" if name in ("driver", "cublas") else "passed"
    variables = ("SLURM_JOB_NAME", "APPTAINER_NAME", "CUDA_VISIBLE_DEVICES")
    where = " ".join(os.environ.get(variable, "-") for variable in variables)
    problems = [{"message": "broken | <b>[on](purpose)"}] if fails else []
    outcome = {"status": status, "reason": where, "problems": problems, "facts": {}}
    say(check=name, seconds=0, outcome=outcome)
say(finished=True)
"""


_ONE_CHECK = """
import sys
from probe import plan, surroundings, worker
surroundings.prepare_surroundings()
[check] = [check for check in plan.CHECKS if check.name == sys.argv[1]]
print(worker.run_isolated(check, plan.Plan.from_json(sys.argv[2])).to_json())
"""


def beside_the_probe(venv, code, *arguments, env=None):
    """What the code prints, run by that environment's Python where it can import `probe`."""
    shutil.copytree(Path(launch.__file__).parent / "probe", "probe", dirs_exist_ok=True)
    command = [Path(venv).absolute() / "bin/python", "-c", code, *arguments]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_check(venv, name, plan, env=None):
    return json.loads(beside_the_probe(venv, _ONE_CHECK, name, plan.to_json(), env=env))


def arguments(plan):
    return [
        "-c",
        _PROGRAM,
        json.dumps([LINE_PREFIX, [check.name for check in CHECKS if not check.needs_gpu]]),
    ]


if __name__ == "__main__":
    from envsmith.cli.main import main

    launch.probe_arguments = arguments
    main()
