"""Ways to run less than the whole probe: one real check, or a stand-in for them all.

The stand-in is for environments whose torch is one too. It runs where the real one would.
It fails if `broken` is installed, and waits if `stuck` is.
"""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from envsmith.compat.load import load_matrix
from envsmith.smoke import launch
from envsmith.smoke.planning import plan_for
from envsmith.smoke.probe.plan import LINE_PREFIX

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
from probe import plan, process_setup, worker
process_setup.prepare_all_checks()
given = plan.Plan.from_json(sys.argv[2])
[check] = [check for check in given.checks if check.name == sys.argv[1]]
print(worker.run_isolated(check, given).to_json())
"""


def beside_the_probe(venv, code, *arguments, env=None):
    """What the code prints, run by that environment's Python where it can import `probe`."""
    shutil.copytree(Path(launch.__file__).parent / "probe", "probe", dirs_exist_ok=True)
    command = [Path(venv).absolute() / "bin/python", "-c", code, *arguments]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_check(venv, name, plan, env=None):
    """The plan gets the facts of the shipped package profiles."""
    shipped = vars(plan_for(None, load_matrix(), plan.time_limit, thorough=True))
    facts = ("package_checks", "lazy_modules", "cuda_fallback_since", "oldest_gpus")
    plan = replace(plan, **{fact: shipped[fact] for fact in facts})
    return json.loads(beside_the_probe(venv, _ONE_CHECK, name, plan.to_json(), env=env))


def fake_trainer(job):
    """The name, version, requirements and files of a trainer that runs `job` in a new process."""
    launcher = (
        "import subprocess, sys\n"
        "def main(): subprocess.run([sys.executable, '-m', 'llamafactory.job'], check=True)"
    )
    files = {
        "llamafactory/__init__.py": launcher,
        "llamafactory/job.py": job,
        "llamafactory-1.dist-info/entry_points.txt": (
            "[console_scripts]\nllamafactory-cli = llamafactory:main\n"
        ),
    }
    return "llamafactory", "1", ["trl"], files


def arguments(plan):
    return [
        "-c",
        _PROGRAM,
        json.dumps([LINE_PREFIX, [check.name for check in plan.checks if not check.needs_gpu]]),
    ]


if __name__ == "__main__":
    from envsmith.cli.main import main

    launch.probe_arguments = arguments
    main()
