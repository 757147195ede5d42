"""The matrix's row for a torch release, from its own wheels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from envsmith.analysis.binary.symbols import string_abi_of_torch
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Site
from envsmith.analysis.wheels import locked_package
from envsmith.compat.matrix import TorchBuild
from envsmith.model.lock import LockedPackage
from envsmith.model.request import Request, cuda_in_tag, name_of, pinned_version, public
from envsmith.model.target import Release, Target
from envsmith.resolve.candidates import named_torch
from envsmith.resolve.catalog import Catalog
from envsmith.sources.links import Link

_OLDEST_GLIBC, _OLDEST_PYTHON = 17, 8
# Below this share of the commonest, an architecture is only some single kernel's.
_BUILT_FOR = 0.5


def beyond_the_matrix(request: Request, catalog: Catalog) -> list[TorchBuild]:
    """If the request names only a torch that the matrix lacks, measure that build."""
    matrix = catalog.matrix
    gpus = matrix.gpus.find_all(request.gpus)
    target = Target(gpus, request.python or matrix.defaults.python, matrix.defaults.glibc)
    named = named_torch(request, target)

    def is_named(version: Version) -> bool:
        return all(version in requirement.specifier for requirement in named)

    if any(is_named(build.full_version) for build in matrix.builds):
        return []
    pins = filter(None, map(pinned_version, named))
    variant = next((cuda_in_tag(pin.local) for pin in pins), None)
    links = catalog.on_index("torch", "pytorch" if variant else "pypi", variant)
    oldest = min(build.version for build in matrix.builds)
    allows_previews = any(requirement.specifier.prereleases for requirement in named)
    versions = [v for v in {x.version for x in links} if v > oldest and is_named(v)]
    newest = max((v for v in versions if allows_previews or not v.is_prerelease), default=None)
    build = measure_build([x for x in links if x.version == newest], [target.machine], catalog)
    return [build] if build else []


def measure_build(
    links: Sequence[Link], machines: Sequence[str], catalog: Catalog
) -> TorchBuild | None:
    """Measure a release from its wheels. Return None if none of them has CUDA."""
    usual = f"-cp3{catalog.matrix.defaults.python.minor}-"
    found: dict[str, tuple[list[Link], PackageFiles, Release]] = {}
    for machine in machines:
        wheels = [x for x in links if re.search(rf"linux\w*_{machine}\.whl$", x.filename)]
        link = max(wheels, key=lambda wheel: usual in wheel.filename, default=None)
        if link and (artifact := catalog.confirm(link, is_listed=True)):
            catalog.progress.step(f"Measuring {link.filename}")
            torch = locked_package(LockedPackage("torch", link.version, artifact), catalog.remote)
            if cuda := Site({"torch": torch}).torch_cuda:
                found[machine] = (wheels, torch, cuda)
    if not found:
        return None
    wheels, torch, cuda = next(iter(found.values()))
    names = " ".join(wheel.filename for wheel in wheels)
    pythons = [max(int(n), _OLDEST_PYTHON) for n in re.findall(r"-cp3(\d+)-", names)]
    glibc = min(map(int, re.findall(r"manylinux_2_(\d+)", names)), default=_OLDEST_GLIBC)
    tritons = (c.version for r in torch.requires if name_of(r) == "triton" for c in r.specifier)
    c10 = "torch/lib/libc10.so" in torch.files and torch.library("torch/lib/libc10.so")
    build = TorchBuild(
        source=wheels[0].source,
        version=public(torch.version),
        cuda=cuda,
        oldest_python=Release(3, min(pythons, default=_OLDEST_PYTHON)),
        newest_python=Release(3, max(pythons)) if pythons else catalog.matrix.defaults.python,
        glibc=Release(2, glibc),
        triton=next((Version(text.removesuffix(".*")) for text in tritons), None),
        kernels={machine: tuple(sorted(_kernels(its[1]))) for machine, its in found.items()},
        has_cxx11_abi=bool(c10 and string_abi_of_torch(c10.exports) == "cxx11"),
    )
    for _, package, _ in found.values():
        package.memo.save()
    return build


def _kernels(torch: PackageFiles) -> Iterator[Release]:
    paths = (p for p in torch.files if re.fullmatch(r"torch/lib/libtorch_cuda(_cu)?\.so", p))
    counts: dict[str, int] = {}
    for library in filter(None, map(torch.library, paths)):
        counts |= library.gpu_code.counts()
    for name, count in counts.items():
        match = re.fullmatch(r"sm_(\d+)(\d)", name)
        if match and count >= _BUILT_FOR * max(counts.values()):
            yield Release(int(match[1]), int(match[2]))
