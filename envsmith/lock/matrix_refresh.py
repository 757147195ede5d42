"""`envsmith matrix refresh`: measure the releases that the matrix lacks, and propose their rows."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.load import load_matrix
from envsmith.compat.matrix import Matrix, TorchBuild
from envsmith.compat.packages import Sdist
from envsmith.errors import UsageError
from envsmith.model.request import public
from envsmith.model.target import Release
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.torch_facts import measure_build
from envsmith.sources.links import Link
from envsmith.util.files import read_text, write_text

_MACHINES = ("x86_64", "aarch64")


@dataclass(frozen=True)
class SdistRelease:
    """A new release of a package that is locked as source."""

    name: str
    version: Version
    # Against the release before it. None if its sdist does not say what it requires.
    added: tuple[str, ...] | None
    dropped: tuple[str, ...]


@dataclass(frozen=True)
class Proposal:
    """The rows that the matrix lacks."""

    builds: tuple[TorchBuild, ...]
    sdists: tuple[SdistRelease, ...]
    # Where a row and its wheels disagree.
    disagreements: tuple[str, ...]

    def to_yaml(self) -> str:
        """A matrix file, which --matrix takes as it is."""
        lines = ["builds:"] if self.builds else []
        for source in dict.fromkeys(build.source for build in self.builds):
            lines += [f"  {source}:", *(_row(b) for b in self.builds if b.source == source)]
        for release in self.sdists:
            added = "?" if release.added is None else ", ".join(release.added) or "nothing"
            dropped = ", ".join(release.dropped) or "nothing"
            lines.append(f"# {release.name} {release.version} adds {added}, and drops {dropped}")
        return "".join(f"{line}\n" for line in lines)


def propose(catalog: Catalog, *, verify: bool = False) -> Proposal:
    """Measure the releases that the matrix lacks, and with `verify` those that it has."""
    matrix, builds, disagreements = catalog.matrix, [], list[str]()
    oldest = min(build.version for build in matrix.builds)
    known = {(build.variant, build.version): build for build in matrix.builds}
    for variant in (None, *_variants(matrix)):
        links = _released(catalog.on_index("torch", "pytorch" if variant else "pypi", variant))
        for version in sorted({public(link.version) for link in links}):
            row = known.get((variant, version))
            if version < oldest or (row and not verify):
                continue
            files = [link for link in links if public(link.version) == version]
            measured = measure_build(files, _MACHINES, catalog)
            if measured and row:
                disagreements += _disagreements(row, measured)
            elif measured:
                builds.append(measured)
    sdists = (new for sdist in matrix.sdists.values() for new in _new_releases(sdist, catalog))
    return Proposal(tuple(builds), tuple(sdists), tuple(disagreements))


def write_rows(proposal: Proposal, folder: Path) -> None:
    """Add the rows to a checkout's files, whose comments and layout stay as they are."""
    torch, sdists = (read_text(folder / name) for name in ("torch.yaml", "sdists.yaml"))
    for build in proposal.builds:
        section = rf"(?m)^  {build.source}:\n(    .*\n)+"
        torch = _appended(torch, section, f"{_row(build)}\n", folder / "torch.yaml")
    for release in proposal.sdists:
        entry, path = rf"(?ms)^  {re.escape(release.name)}:\n.*?", folder / "sdists.yaml"
        sdists = _appended(
            sdists, rf"{entry}releases: \[[^\]]*", f",\n      {release.version}", path
        )
        if release.added:
            names = ", ".join(f'"{line}"' for line in release.added)
            line = f'      ">={release.version}": [{names}]\n'
            sdists = _appended(sdists, rf"{entry}^    requires:\n(      [^\n]*\n)+", line, path)
    write_text(folder / "torch.yaml", torch)
    write_text(folder / "sdists.yaml", sdists)
    load_matrix.__wrapped__(folder)


def _appended(text: str, pattern: str, addition: str, path: Path) -> str:
    match = re.search(pattern, text)
    if match is None:
        message = f"{path} is not laid out as envsmith ships it"
        raise UsageError.because("bad-input", message, "Drop --write, and add the rows by hand.")
    return text[: match.end()] + addition + text[match.end() :]


def _variants(matrix: Matrix) -> list[Release]:
    """List the CUDA releases to look for. The PyTorch index has no list, so add the next few."""
    known = {build.cuda for build in matrix.builds}
    major, minor = max(known)
    later = {Release(major, n) for n in range(minor, min(minor + 4, 10))} | {Release(major + 1, 0)}
    return sorted(known | later | matrix.driver_released_with.keys())


def _released(links: Sequence[Link]) -> list[Link]:
    return [link for link in links if link.is_released]


def _row(build: TorchBuild) -> str:
    facts = {
        "torch": build.version,
        "cuda": build.cuda,
        "python": f"[{build.oldest_python}, {build.newest_python}]",
        "glibc": build.glibc,
        "triton": build.triton,
        "cxx11-abi": "true" if build.has_cxx11_abi else None,
    }
    first = "".join(f"{key}: {value}, " for key, value in facts.items() if value)
    kernels = ", ".join(f"{m}: [{', '.join(map(str, its))}]" for m, its in build.kernels.items())
    return textwrap.indent(f"- {{{first.rstrip()}\n   kernels: {{{kernels}}}}}", "    ")


def _disagreements(row: TorchBuild, measured: TorchBuild) -> Iterator[str]:
    def shown(value: object) -> str:
        kernels = value.items() if isinstance(value, dict) else ()
        return "; ".join(f"{m} {' '.join(map(str, its))}" for m, its in kernels) or str(value)

    for fact, value in vars(measured).items():
        # That one is a fact about Triton's files.
        if fact != "lacks_triton_on" and value != (stated := getattr(row, fact)):
            yield f"{row}: {fact} is {shown(stated)} in the matrix, but {shown(value)} measured"


def _new_releases(sdist: Sdist, catalog: Catalog) -> Iterator[SdistRelease]:
    if sdist.last_resort:
        return
    newest = max(sdist.releases)
    links = (x for x in _released(catalog.on_index(sdist.name)) if x.filename.endswith(".tar.gz"))
    before = {str(Requirement(line)) for line in sdist.requirements_of(newest)}
    for link in sorted((x for x in links if x.version > newest), key=lambda x: x.version):
        lines = catalog.describe(link).requires
        now = before if lines is None else {line for line in lines if "extra ==" not in line}
        added = None if lines is None else tuple(sorted(now - before))
        names = {Requirement(line).name for line in now}
        dropped = sorted({Requirement(line).name for line in before} - names)
        yield SdistRelease(sdist.name, link.version, added, tuple(dropped))
        before = now
