"""Make a base image from Debian's packages, for sites that cannot pull one."""

from __future__ import annotations

import shutil

from envsmith.build.image.base import local_base, toolchain_base
from envsmith.context import Context
from envsmith.errors import UnfinishedError, UsageError
from envsmith.model.target import Release
from envsmith.oci.engine import Engine
from envsmith.oci.references import Reference
from envsmith.secrets.redaction import redact
from envsmith.util.bundled import bundled
from envsmith.util.programs import capture

_SUITE_WITH_PYTHON = {Release(3, 11): "bookworm", Release(3, 13): "trixie"}
# Debian 12's. Later toolkits come from conda-forge or PyPI.
_TOOLKIT, _TOOLKIT_SUITE = Release(11, 8), "bookworm"
# Gigabytes that no extension is built with.
_UNUSED_IN_TOOLKIT = (
    *(f"/usr/lib/*/lib{name}*_static*.a" for name in ("cublas", "cufft", "cus", "curand", "nv")),
    *("/usr/lib/*/libnpp*", "/usr/lib/*/libcusolverMg*"),
)
_LOG_LINES = 15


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
