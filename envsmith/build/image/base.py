"""Find the base image of a lock and check it, or make one from Debian's packages."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field, replace
from typing import Any

from envsmith.build.wheels.system import glibc_shortfall
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.findings import Finding, Severity, finding
from envsmith.model.lock import BasePin, Lock
from envsmith.model.target import Release
from envsmith.oci.engine import Engine
from envsmith.oci.image import ARCHITECTURES, BaseImage
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout
from envsmith.oci.pulling import pull_image
from envsmith.oci.references import Reference
from envsmith.oci.rootfs import BaseFacts, inspect_base
from envsmith.secrets.redaction import redact
from envsmith.util.bundled import bundled
from envsmith.util.programs import capture

# Docker allows 125. Ours are up to 45, and users build on top.
_MOST_BASE_LAYERS = 70
_SUITE_WITH_PYTHON = {Release(3, 11): "bookworm", Release(3, 13): "trixie"}
# Debian 12's. Later toolkits come from conda-forge or PyPI.
_TOOLKIT, _TOOLKIT_SUITE = Release(11, 8), "bookworm"
# Gigabytes that no extension is built with.
_UNUSED_IN_TOOLKIT = (
    *(f"/usr/lib/*/lib{name}*_static*.a" for name in ("cublas", "cufft", "cus", "curand", "nv")),
    *("/usr/lib/*/libnpp*", "/usr/lib/*/libcusolverMg*"),
)
_LOG_LINES = 15


def local_base(python: Release) -> str:
    """Return the tag that `envsmith base` gives its image."""
    return f"envsmith-base:python{python}"


def toolchain_base(toolkit: Release, python: Release) -> str:
    """Return the tag of a base that has nvcc."""
    return f"envsmith-toolchain:cuda{toolkit}-python{python}"


@dataclass(frozen=True)
class Base:
    """A base image that has been checked against the lock, with the path of its Python."""

    image: BaseImage
    facts: BaseFacts
    python: str
    findings: list[Finding]
    engine_id: str | None = None
    # The repository that its layers were read from.
    origin: Reference | None = None


@dataclass(frozen=True)
class _Found:
    image: BaseImage
    engine_id: str | None = None
    origin: Reference | None = None


@dataclass(frozen=True)
class BaseFinder:
    """Finds a base in Docker, in a registry or in an OCI layout."""

    lock: Lock
    engine: Engine | None
    context: Context
    _findings: list[Finding] = field(default_factory=list)

    def obtain(self, override: str | None) -> Base:
        """Use the override, else the lock's base. If the default is unavailable, a local one."""
        locked = self.lock.base
        pin = locked
        if override and (override != locked.reference or locked.location != "registry"):
            pin = BasePin(override)
        try:
            found = self._fetch(pin)
        except UnfinishedError:
            local = local_base(self.lock.target.python)
            if override or self.lock.request.base or not self._in_engine(local):
                raise
            pin = BasePin(local)
            found = self._fetch(pin)

        digest = found.image.digest
        self.context.log.debug("the base is %s (%s)", pin.reference, digest)
        if pin is not locked and digest != locked.digest:
            message = f"the base is {pin.reference} ({digest[:19]}); the lock names "
            message += locked.reference + (f" ({locked.digest[:19]})" if locked.digest else "")
            severity: Severity = "warning" if locked.digest else "note"
            self._findings.append(finding("base-changed", message, severity=severity))
        facts = self._checked(found.image, pin.reference)
        python = facts.pythons[self.lock.target.python]
        return Base(found.image, facts, python, self._findings, found.engine_id, found.origin)

    def _fetch(self, pin: BasePin) -> _Found:
        if pin.reference.startswith(LAYOUT_PREFIX):
            image = read_layout(pin.reference, self.lock.target.machine)
            if pin.digest not in (None, image.digest):
                raise _gone(pin)
            return _Found(image)
        reference = Reference.parse(pin.reference)
        if pin.location == "engine":
            if self.engine is None:
                message = f"Docker does not answer, and the base {pin.reference} is a local image"
                fix = "Start Docker, or pass --base with a registry reference or oci:DIR."
                raise UnfinishedError.because("base-unavailable", message, fix)
            if engine_id := self._in_engine(pin.digest or pin.reference):
                return self._exported(engine_id)
            raise _gone(pin)
        digest = pin.digest or reference.digest
        engine_id = self._in_engine(f"{reference.name}@{digest}" if digest else pin.reference)
        if self.engine and engine_id and not digest:
            digest = self.engine.registry_digest(engine_id, reference)
            if digest is None:
                return self._exported(engine_id)
        return self._pulled(replace(reference, digest=digest), engine_id)

    def _pulled(self, reference: Reference, engine_id: str | None) -> _Found:
        """Prefer the registry: Docker keeps no compressed layers, so the digest would differ."""
        machine, context = self.lock.target.machine, self.context
        try:
            image = pull_image(reference, machine, context.sources, context.cache, context.progress)
            return _Found(image, origin=reference)
        except UnfinishedError as error:
            if not (engine_id and reference.digest):
                raise
            message = (
                f"{error}; Docker's copy of the base gives the same image id, "
                "but another digest and larger layers"
            )
            self._warn("digest-differs", message)
            found = self._exported(engine_id)
            return replace(found, image=replace(found.image, digest=reference.digest))

    def _in_engine(self, name: str) -> str | None:
        return self.engine.find(name) if self.engine else None

    def _exported(self, engine_id: str) -> _Found:
        assert self.engine is not None
        self.context.progress.step("Reading the base from Docker")
        return _Found(self.engine.export(engine_id, self.context.cache), engine_id)

    def _checked(self, image: BaseImage, name: str) -> BaseFacts:
        target = self.lock.target
        architecture = image.config.get("architecture")
        if architecture != ARCHITECTURES[target.machine]:
            message = f"the base {name} is for {architecture}, and the lock is for {target.machine}"
            raise BrokenError.because("base-unsuitable", message)
        if len(image.layers) > _MOST_BASE_LAYERS:
            message = f"the base {name} has {len(image.layers)} layers, too many to build on"
            fix = f"Use a base with at most {_MOST_BASE_LAYERS}."
            raise BrokenError.because("base-unsuitable", message, fix)
        facts = inspect_base(image, self.context.cache)
        if target.python not in facts.pythons:
            present = " and ".join(map(str, facts.pythons)) or "none"
            message = f"the lock needs Python {target.python}; the base {name} has {present}"
            raise BrokenError.because("base-unsuitable", f"{message} on PATH")
        if shortfall := glibc_shortfall(self.lock, facts.glibc):
            raise BrokenError.because("glibc-too-old", f"the base {name} {shortfall}")
        needs = {"gcc": facts.has_compiler, "Python.h": target.python in facts.with_headers}
        missing = " and ".join(tool for tool, is_there in needs.items() if not is_there)
        if missing and "triton" in self.lock.versions:
            message = f"the base {name} lacks {missing}, so Triton cannot launch a kernel"
            self._warn("build-tool-missing", message, packages=["triton"])
        if libraries := facts.driver_libraries:
            message = f"the base {name} has libraries of a GPU driver, which the image leaves out"
            self._warn("driver-in-base", message, evidence=libraries)
        return facts

    def _warn(self, cause: str, message: str, **details: Any) -> None:
        self._findings.append(finding(cause, message, severity="warning", **details))


def _gone(pin: BasePin) -> UnfinishedError:
    return UnfinishedError.because(
        "base-unavailable",
        f"the {pin.reference} that was locked ({pin.digest}) is not here",
        f"Lock again, or pass --base {pin.reference} to build on the one that is.",
    )


def make_debian_base(python: Release, mirror: str | None, toolkit: bool, context: Context) -> str:
    """Bootstrap Debian, with nvcc if `toolkit`, import it into Docker and return its tag."""
    engine = Engine.connect()
    suite = _SUITE_WITH_PYTHON.get(python)
    if suite is None:
        offered = " or ".join(map(str, _SUITE_WITH_PYTHON))
        message = f"no Debian release that envsmith knows has Python {python}"
        raise UsageError.because("bad-input", message, f"Use --python {offered}.")
    if toolkit and suite != _TOOLKIT_SUITE:
        message = f"Debian has no CUDA {_TOOLKIT} beside Python {python}"
        raise UsageError.because("bad-input", message, "Use dockerfiles/toolchain.Dockerfile.")
    if shutil.which("mmdebstrap") is None:
        fix = "Install it: apt-get install mmdebstrap debian-archive-keyring."
        raise UnfinishedError.because("build-tool-missing", "mmdebstrap is not installed", fix)
    packages = (bundled("dockerfiles") / "base-packages.txt").read_text().split()
    tag, options = local_base(python), []
    if toolkit:
        packages += (bundled("dockerfiles") / "toolchain-packages.txt").read_text().split()
        tag = toolchain_base(_TOOLKIT, python)
        options = [f"--dpkgopt=path-exclude={path}" for path in _UNUSED_IN_TOOLKIT]
        options.append("--components=main,contrib,non-free")
    context.progress.step(f"Installing Debian {suite} with mmdebstrap")
    with context.cache.scratch() as folder:
        archive = folder / "base.tar"
        command = ["mmdebstrap", "--variant=minbase", f"--include={','.join(packages)}", *options]
        result = capture([*command, "--", suite, archive, *([mirror] if mirror else [])])
        if result.returncode != 0:
            raise UnfinishedError.because(
                "base-unavailable",
                f"mmdebstrap could not install Debian {suite}",
                "Read the evidence; --mirror names another Debian mirror.",
                evidence=redact(result.stderr).splitlines()[-_LOG_LINES:],
            )
        context.progress.step(f"Importing {tag}")
        engine.import_filesystem(archive, Reference.parse(tag))
    return tag
