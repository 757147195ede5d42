"""Obtain the base that a lock is built on, and check that it suits."""

from __future__ import annotations

from dataclasses import dataclass

from envsmith.build.platforms import glibc_shortfall
from envsmith.errors import BrokenError, UnfinishedError
from envsmith.findings import Finding, Severity, finding
from envsmith.lockfile import BasePin, Lock
from envsmith.oci.engine import Engine
from envsmith.oci.image import ARCHITECTURES, BaseImage
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout
from envsmith.oci.registry import Reference
from envsmith.oci.rootfs import inspect_base
from envsmith.progress import Progress
from envsmith.sources.cache import Cache
from envsmith.sources.selection import Sources
from envsmith.target import Release


def homemade_base(python: Release) -> str:
    """The tag that `envsmith base` gives its image."""
    return f"envsmith-base:python{python}"


@dataclass(frozen=True)
class Base:
    image: BaseImage
    python: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class BaseFinder:
    lock: Lock
    engine: Engine | None
    sources: Sources
    cache: Cache
    progress: Progress

    def obtain(self, override: str | None) -> Base:
        """The base named for this build; else the lock's; else, for the default, a homemade one."""
        locked = self.lock.base
        pin = locked
        if override and (override != locked.reference or locked.location != "registry"):
            pin = BasePin(override)
        try:
            image = self._fetch(pin)
        except UnfinishedError:
            homemade = homemade_base(self.lock.target.python)
            if (
                override
                or self.lock.request.base
                or not (self.engine and self.engine.find(homemade))
            ):
                raise
            pin = BasePin(homemade)
            image = self._fetch(pin)

        findings = []
        is_as_locked = pin is locked or image.digest == locked.digest
        if not is_as_locked:
            message = f"the base is {pin.reference} ({image.digest[:19]}); the lock names "
            message += locked.reference + (f" ({locked.digest[:19]})" if locked.digest else "")
            severity: Severity = "warning" if locked.digest else "note"
            findings.append(finding("base-changed", message, severity=severity))
        return self._checked(image, pin.reference, findings)

    def _fetch(self, pin: BasePin) -> BaseImage:
        if pin.reference.startswith(LAYOUT_PREFIX):
            image = read_layout(pin.reference, self.lock.target.machine)
            if pin.digest not in (None, image.digest):
                raise _gone(pin)
            return image
        reference = Reference.parse(pin.reference)
        if self.engine is None:
            message = f"no Docker engine answers, so the base {pin.reference} cannot be read"
            raise UnfinishedError.because("base-unavailable", message, "Use --base oci:DIR.")
        engine_id = self._into_engine(self.engine, pin, reference)
        self.progress.step(f"Reading the base {pin.reference}")
        return self.engine.export(engine_id, self.cache)

    def _into_engine(self, engine: Engine, pin: BasePin, reference: Reference) -> str:
        if pin.location == "engine":
            if engine_id := engine.find(pin.digest or pin.reference):
                return engine_id
            raise _gone(pin)
        name, digest = reference.pull_name(self.sources), pin.digest or reference.digest
        if engine_id := engine.find(f"{name}@{digest}" if digest else pin.reference):
            return engine_id
        if not reference.is_allowed(self.sources):
            message = f"the engine lacks {pin.reference}, and dockerhub is not an allowed source"
            raise UnfinishedError.because("base-unavailable", message)
        self.progress.step(f"Pulling the base {pin.reference}")
        return engine.pull(name, digest or reference.tag, self.lock.target.machine)

    def _checked(self, image: BaseImage, name: str, findings: list[Finding]) -> Base:
        target = self.lock.target
        architecture = image.config.get("architecture")
        if architecture != ARCHITECTURES[target.machine]:
            message = f"the base {name} is for {architecture}, and the lock is for {target.machine}"
            raise BrokenError.because("base-unsuitable", message)
        facts = inspect_base(image)
        if target.python not in facts.pythons:
            present = " and ".join(map(str, facts.pythons)) or "none"
            message = (
                f"the lock needs Python {target.python}; the base {name} has {present} on PATH"
            )
            raise BrokenError.because("base-unsuitable", message)
        if shortfall := glibc_shortfall(self.lock, facts.glibc):
            raise BrokenError.because("glibc-too-old", f"the base {name} {shortfall}")
        needs = {"gcc": facts.has_compiler, "Python.h": target.python in facts.with_headers}
        missing = " and ".join(tool for tool, is_there in needs.items() if not is_there)
        if missing and "triton" in self.lock.versions:
            message = f"the base {name} lacks {missing}, so Triton cannot launch a kernel"
            findings.append(
                finding("build-tool-missing", message, severity="warning", packages=["triton"])
            )
        return Base(image, facts.pythons[target.python], tuple(findings))


def _gone(pin: BasePin) -> UnfinishedError:
    return UnfinishedError.because(
        "base-unavailable",
        f"the {pin.reference} that was locked ({pin.digest}) is not here",
        f"Lock again, or pass --base {pin.reference} to build on the one that is.",
    )
