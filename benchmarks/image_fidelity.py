"""Check an image of the real torch 2.0.1 stack against other tools.

    python benchmarks/image_fidelity.py REGISTRY [--other-python PYTHON]

It needs Docker with the base that `envsmith base` makes, skopeo and Podman, and downloads the stack
twice. PYTHON is another interpreter that has envsmith, for the second build.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from envsmith.model.lockfile import read_lock

PREFIX = "/opt/envsmith"
# Prints each file under a folder with its hash and whether it is executable.
LISTING = """
import hashlib, json, os, sys
files = {}
for folder, _, names in os.walk(sys.argv[1]):
    for path in (os.path.join(folder, name) for name in names):
        with open(path, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        files[os.path.relpath(path, sys.argv[1])] = digest, bool(os.stat(path).st_mode & 0o100)
print(json.dumps(files))
"""
MULTIPLY = "import torch; print(int((torch.ones(8, 8) @ torch.ones(8, 8)).sum()))"


def run(*command: object, umask: int = -1, **variables: str) -> str:
    arguments = list(map(str, command))
    done = subprocess.run(
        arguments, env=os.environ | variables, umask=umask, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(arguments)}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def envsmith(*arguments: object, python: str = sys.executable, **options: object) -> dict:
    return json.loads(run(python, "-m", "envsmith", *arguments, "--json", **options))


def compare_with_uv(inside: tuple[str, ...]) -> None:
    uv = (find_uv_bin(), "--quiet", "--no-config", "--cache-dir", "uv-cache")
    run(*uv, "venv", "--python", "3.11", "by-uv")
    recipes = [p.source_build for p in read_lock(Path("pylock.toml")).packages if p.source_build]
    variables = {name: value for recipe in recipes for name, value in recipe.environment.items()}
    run(*uv, "pip", "install", "--python", "by-uv/bin/python", "-r", "pylock.toml", **variables)
    theirs = json.loads(run(sys.executable, "-c", LISTING, "by-uv"))
    ours = json.loads(run(*inside, "python", "-c", LISTING, PREFIX))
    ours = {path: facts for path, facts in ours.items() if "/__pycache__/" not in path}
    print(f"files equal to uv's in bytes and mode: {sum(ours[p] == theirs.get(p) for p in ours)}")
    kinds = {
        "differ": [path for path in ours if path in theirs and ours[path] != theirs[path]],
        "only in the image": ours.keys() - theirs.keys(),
        "only in uv's": theirs.keys() - ours.keys(),
    }
    for kind, paths in kinds.items():
        names = {
            re.sub(r".*site-packages/(.*/(?=(INSTALLER|RECORD|REQUESTED)$))?", "", p) for p in paths
        }
        print(f"  {kind}: {' '.join(sorted(names))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registry")
    parser.add_argument("--other-python", default=sys.executable)
    options = parser.parse_args()
    repository = f"{options.registry}/fidelity-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        envsmith("lock", "--gpu", "a100", "--cuda", "11.8", "--base", "envsmith-base:python3.11")
        pushed = envsmith("build", "--push", repository, ENVSMITH_CACHE="one")
        run("git", "init", "--quiet")
        odd = {"ENVSMITH_CACHE": "öther", "TZ": "Asia/Tokyo", "LC_ALL": "C", "PYTHONHASHSEED": "7"}
        written = envsmith(
            "build", "--oci", "layout", python=options.other_python, umask=0o077, **odd
        )
        print(f"two builds from empty caches: {pushed['digest']} and {written['digest']}")
        assert pushed["digest"] == written["digest"]
        run("rm", "-r", "one", "öther")

        image = pushed["image"]
        run("skopeo", "--insecure-policy", "copy", written["image"], "dir:copied")
        run("rm", "-r", "layout", "copied")
        print("skopeo copied the layout", flush=True)

        run("docker", "pull", image)
        inside = ("docker", "run", "--rm", "--network", "none", image)
        print(f"Docker pulled it; pip lists {len(run(*inside, 'pip', 'freeze', '--all').split())}")
        print(run(*inside, "sh", "-c", "pip check || true"))
        compare_with_uv(inside)
        print(f"smoke passed at level {envsmith('smoke', '--image', image)['level']}", flush=True)
        run("docker", "rmi", image)

        podman = ("podman", "--root", f"{folder}/podman", "--runroot", f"{folder}/run")
        run(*podman, "pull", "--tls-verify=false", image)
        print("Podman pulled it", flush=True)
        stranger = ("--rm", "--read-only", "--user", "4321", "--network", "none")
        # Podman's defaults are above what some machines allow.
        stranger += ("--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")
        print("Podman ran torch:", run(*podman, "run", *stranger, image, "python", "-c", MULTIPLY))
        run(*podman, "rmi", "--all")


if __name__ == "__main__":
    main()
