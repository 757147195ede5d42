"""Time `envsmith build` against BuildKit with uv, into a registry and into the engine.

    python -m benchmarks.image_speed REGISTRY [--docker CLIENT] [--no-bytecode]

It takes about 20 minutes and 40 GB. Give it an engine of its own, with the base that `envsmith
base` makes: it empties the builder's cache. Both sides start with the wheels on disk and the base
in the engine and the registry, and with nothing else. Then tqdm goes back one release.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import tempfile
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import ENVSMITH, timed
from envsmith.build.wheels.provider import Wheels
from envsmith.context import Context
from envsmith.model.lock import is_torch_or_cuda
from envsmith.model.lockfile import read_lock
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache
from envsmith.util.parallel import Jobs
from envsmith.util.progress import Progress

STAGES = ("first", "changed")
INSTALL = (
    "RUN --mount=source=uv,target=/uv {mounts} /uv venv -q --allow-existing /opt/venv && "
    "/uv pip install -q --no-cache --python /opt/venv/bin/python --no-index --no-deps {rest}\n"
)


class Bench:
    def __init__(self, registry: str, docker: str) -> None:
        self.docker, self.home = docker, f"{registry}/speed-{secrets.token_hex(3)}"
        self.base = f"{self.home}/base:1"
        timed(docker, "tag", "envsmith-base:python3.11", self.base)
        timed(docker, "push", self.base)
        first, changed = (Path(f"pylock.{stage}.toml") for stage in STAGES)
        lock = (*ENVSMITH, "lock", "--gpu", "a100", "--cuda", "11.8", "--base", self.base)
        timed(*lock, "-o", first)
        shutil.copy(first, changed)
        timed(*lock, "-o", changed, "--with", f"tqdm<{read_lock(first).versions['tqdm']}")
        self.wheels = {}
        for stage, path in zip(STAGES, (first, changed), strict=True):
            locked = read_lock(path)
            with Wheels(locked, Context.here(Progress()), Jobs()) as found:
                paths = found.paths()
            self.wheels[stage] = dict(zip(locked.versions, paths, strict=True))
        before, after = self.wheels.values()
        assert [name for name in after if before[name] != after[name]] == ["tqdm"]
        size = sum(path.stat().st_size for path in before.values())
        print(f"{len(before)} wheels, {size / 1e9:.1f} GB")

    def buildkit(self, *, bytecode: bool, torch_apart: bool) -> dict[str, float]:
        name, times = self._repository(), {}
        layers = [["stable"], ["rest"]] if torch_apart else [["stable", "rest"]]
        flag = "--compile-bytecode " * bytecode
        steps = [
            INSTALL.format(
                mounts=" ".join(f"--mount=source={part},target=/{part}" for part in parts),
                rest=flag + " ".join(f"/{part}/*.whl" for part in parts),
            )
            for parts in layers
        ]
        # In one layer, any change costs what the first build did.
        stages = STAGES if torch_apart else STAGES[:1]
        for stage in stages:
            context = self._context(stage, f"FROM {self.base}\n" + "".join(steps))
            options = ("--progress", "plain", "--network", "none", "-t", f"{name}:{stage}")
            build = timed(self.docker, "build", *options, context, DOCKER_BUILDKIT="1")
            push = timed(self.docker, "push", f"{name}:{stage}")
            times[f"{stage} engine"] = build.seconds
            times[f"{stage} registry"] = build.seconds + push.seconds
            step = re.search(r"(#\d+) \[internal\] load build context", build.log)[1]
            times[f"{stage} context"] = float(re.findall(rf"{step} DONE ([\d.]+)s", build.log)[-1])
        timed(self.docker, "rmi", *(f"{name}:{stage}" for stage in stages))
        timed(self.docker, "builder", "prune", "--all", "--force")
        return times

    def envsmith(self, *, bytecode: bool) -> dict[str, float]:
        times, peak = {}, 0
        for place in ("registry", "engine"):
            name, cache = self._repository(), Path(f"cache-{secrets.token_hex(3)}")
            for section in ("files", "built"):
                wheels = Cache.default().root / section
                shutil.copytree(wheels, cache / section, copy_function=os.link)
            for stage in STAGES:
                flags = ["--push", name] if place == "registry" else ["--tag", f"{name}:{stage}"]
                flags += [] if bytecode else ["--no-bytecode"]
                run = timed(
                    *ENVSMITH, "build", f"pylock.{stage}.toml", *flags, ENVSMITH_CACHE=str(cache)
                )
                times[f"{stage} {place}"], peak = run.seconds, max(peak, run.peak_mb)
            shutil.rmtree(cache)
        timed(self.docker, "rmi", *(f"{name}:{stage}" for stage in STAGES))
        return times | {"peak MB": peak}

    def _repository(self) -> str:
        return f"{self.home}/{secrets.token_hex(3)}"

    def _context(self, stage: str, dockerfile: str) -> Path:
        context = Path("context")
        shutil.rmtree(context, ignore_errors=True)
        for name, wheel in self.wheels[stage].items():
            folder = context / ("stable" if is_torch_or_cuda(name) else "rest")
            folder.mkdir(parents=True, exist_ok=True)
            os.link(wheel, folder / wheel.name)
        shutil.copy2(find_uv_bin(), context / "uv")
        (context / "Dockerfile").write_text(dockerfile)
        return context


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registry")
    parser.add_argument("--docker", default="docker", help="A client that can use BuildKit.")
    parser.add_argument("--no-bytecode", dest="bytecode", action="store_false")
    options = parser.parse_args()
    # On the cache's file system, so that wheels can be linked.
    with tempfile.TemporaryDirectory(dir=Cache.default().folder(Section.SCRATCH)) as folder:
        os.chdir(folder)
        bench = Bench(options.registry, options.docker)
        ours = bench.envsmith(bytecode=options.bytecode)
        print("envsmith", json.dumps({key: round(s, 1) for key, s in ours.items()}), flush=True)
        for torch_apart in (False, True):
            print("BuildKit,", "torch apart" if torch_apart else "one layer")
            theirs = bench.buildkit(bytecode=options.bytecode, torch_apart=torch_apart)
            for key, seconds in theirs.items():
                ratio = f"{seconds / ours[key]:.1f} times envsmith's" if key in ours else ""
                print(f"  {key:18}{seconds:7.1f} s  {ratio}", flush=True)


if __name__ == "__main__":
    main()
