"""How one lock differs from another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from envsmith.model.lock import Lock, LockedPackage
from envsmith.model.lockfile import comparable
from envsmith.model.wheel_identity import build_id


@dataclass(frozen=True)
class Change:
    """A package whose version differs between two locks. None means absent."""

    name: str
    old: str | None
    new: str | None


def changes_between(old: Lock, new: Lock) -> Iterator[Change]:
    before, after = ({p.name: _shown(p) for p in lock.packages} for lock in (old, new))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name), after.get(name))


def differences(old: Lock, new: Lock) -> Iterator[str]:
    """Whatever would be built differently, or was asked for differently. A mirror is neither."""
    before, after = _facts(old), _facts(new)
    for key in dict.fromkeys([*before, *after]):
        was, now = before.get(key), after.get(key)
        if isinstance(was, list) and isinstance(now, list) and set(was) != set(now):
            was, now = [x for x in was if x not in now], [x for x in now if x not in was]
        if was != now:
            yield f"{key}: {_text(was)} in the lock, {_text(now)} now"


def _facts(lock: Lock) -> dict[str, object]:
    request = comparable(lock.request)
    listing = request.pop("listing", {})
    return {
        **{f"--{flag}": value for flag, value in request.items()},
        **{f"-r {key}": value for key, value in listing.items()},
        "GPUs": list(map(str, lock.target.gpus)),
        "Python": lock.target.python,
        "glibc": lock.target.glibc,
        "minimum driver": lock.min_driver,
        "base": lock.base.digest or lock.base.reference,
        "degraded": "yes" if lock.degraded else "no",
        **{p.name: f"{_shown(p)} ({p.artifact.sha256[:12]})" for p in lock.packages},
        "toolkit": lock.toolkit and f"CUDA {lock.toolkit.release} from {lock.toolkit.origin}",
        **{
            f"the wheel of {p.name}": (work.wheel.sha256[:12] if work.wheel else "to be compiled")
            + f" (build {build_id(lock, p)})"
            for p in lock.packages
            if (work := p.compilation)
        },
    }


def _text(value: object) -> str:
    return (", ".join(value) if isinstance(value, list) else str(value or "")) or "none"


def _shown(package: LockedPackage) -> str:
    commit = package.artifact.commit
    return f"{package.version} at {str(commit.revision)[:10]}" if commit else str(package.version)
