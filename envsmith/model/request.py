"""What the user asked to have locked, and the parsers for each of its values."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envsmith.errors import UsageError
from envsmith.findings import catalogue
from envsmith.model.job_files import JobFiles
from envsmith.model.target import Release, Target
from envsmith.secrets.placeholders import fill_in
from envsmith.util.parsing import parse_boolean
from envsmith.util.urls import is_url

RESOLVERS = ("uv", "pip-tools")
_CAN_BE_TURNED_OFF = ("toolkit", "deepspeed_ops", "wheelhouse")
_URL_SCHEME = re.compile(r"(git\+)?(https?|file)://|git\+(ssh|git)://")


@dataclass(frozen=True)
class Project:
    """A folder of the user's own code. A lock holds where it is, and nothing of its contents."""

    folder: str
    # The package that it installs. Without one it is scripts, which an image only copies.
    name: str | None = None
    build_requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    """What the user's requirements files hold. It takes the place of the default stack."""

    files: tuple[str, ...]
    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    cuda: Release | None = None
    pythons: SpecifierSet = field(default_factory=SpecifierSet)
    no_index: bool = False
    # The extras and dependency groups that the user chose from the files.
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    # They replace every other requirement on their packages.
    overrides: tuple[Requirement, ...] = ()
    projects: tuple[Project, ...] = ()

    @classmethod
    def of(
        cls, files: Iterable[str], extras: Iterable[str] = (), groups: Iterable[str] = ()
    ) -> Listing | None:
        """Take what the user typed, where a file may end in its extras, as `.[train]` does."""
        paths, extras = [], list(extras)
        for file in files:
            written = None if os.path.exists(file) else re.fullmatch(r"(.+)\[(.*)\]", file)
            paths.append(written[1] if written else file)
            extras += [written[2]] if written else []
        listing = cls(tuple(paths), extras=_names_in(extras), groups=_names_in(groups))
        return listing if paths or listing.extras or listing.groups else None

    def overlaid(self, other: Listing) -> Listing:
        """Other files start afresh. Extras and groups alone are added to these."""
        if self.files and other.files:
            return other
        extras, groups = (*self.extras, *other.extras), (*self.groups, *other.groups)
        return replace(
            self if self.files else other, extras=_names_in(extras), groups=_names_in(groups)
        )

    @property
    def own_packages(self) -> tuple[str, ...]:
        return tuple(project.name for project in self.projects if project.name)

    @property
    def code_folders(self) -> list[Path]:
        """Where the code that goes with these files may be."""
        paths = map(Path, self.files)
        return [path if path.is_dir() else path.parent for path in paths if path.exists()]

    @property
    def index_urls(self) -> tuple[str, ...]:
        return (*filter(None, [self.index]), *self.extra_indexes, *self.find_links)


def _names_in(texts: Iterable[str]) -> tuple[str, ...]:
    words = (word for text in texts for word in text.replace(",", " ").split())
    return tuple(sorted(set(map(canonicalize_name, words))))


@dataclass(frozen=True)
class Request:
    """What to lock, as the flags, envsmith.yaml or an earlier lock give it."""

    gpus: tuple[str, ...] = ()
    cuda: Release | None = None
    driver: Version | None = None
    python: Release | None = None
    glibc: Release | None = None
    required: tuple[Requirement, ...] = ()
    without: tuple[str, ...] = ()
    base: str | None = None
    # Debian or Ubuntu packages, each written NAME or NAME=VERSION.
    apt: tuple[str, ...] = ()
    listing: Listing | None = None
    jobs: JobFiles | None = None
    resolver: str | None = None
    # The user's own matrix file.
    matrix: str | None = None
    # For these three, None keeps an earlier request's value, and False or "" turns it off.
    toolkit: bool | None = None
    deepspeed_ops: bool | None = None
    wheelhouse: str | None = None
    # Variables for whatever is compiled.
    build_environment: tuple[tuple[str, str], ...] = ()
    # The packages whose own code may be run to learn what they require.
    run_setup: tuple[str, ...] = ()
    # The errors to take as warnings, each written CAUSE or CAUSE:PACKAGE.
    ignore: tuple[str, ...] = ()

    def overlaid(self, other: Request) -> Request:
        """This request, with whatever `other` says winning. Packages are merged by name."""
        values = {f.name: getattr(other, f.name) for f in fields(other)}
        given = {
            k: v for k, v in values.items() if v or (k in _CAN_BE_TURNED_OFF and v is not None)
        }
        variables = dict(self.build_environment) | dict(other.build_environment)
        given["build_environment"] = tuple(sorted(item for item in variables.items() if item[1]))
        given["run_setup"] = tuple(sorted({*self.run_setup, *other.run_setup}))
        given["ignore"] = tuple(sorted({*self.ignore, *other.ignore}))
        given["apt"] = tuple(sorted({apt_name(x): x for x in (*self.apt, *other.apt)}.values()))
        if self.listing and other.listing:
            given["listing"] = self.listing.overlaid(other.listing)
        named = {*map(name_of, other.required), *other.without}
        kept = (r for r in self.required if name_of(r) not in named)
        given["required"] = (*kept, *other.required)
        given["without"] = (*(name for name in self.without if name not in named), *other.without)
        return replace(self, **given)

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        """The files', the jobs' and those of --with. --with and --without win over the others."""
        named = {*map(name_of, self.required), *self.without}
        listed = self.listing.requirements if self.listing else ()
        own = (*(r for r in listed if name_of(r) not in named), *self.required)
        needed = (r for r in (self.jobs.requirements if self.jobs else ()) if not self.overrules(r))
        # A bare name adds nothing to a line of the user's.
        have = {name_of(r) for r in own if not r.marker}
        return (*own, *(r for r in needed if r.specifier or r.extras or name_of(r) not in have))

    def overrules(self, need: Requirement) -> bool:
        """Whether --without or --with leaves no room for what a job needs."""
        own = (r for r in self.required if name_of(r) == name_of(need))
        return name_of(need) in self.without or any(
            (r.url and need.specifier) or (r.specifier & need.specifier).is_unsatisfiable()
            for r in own
        )

    @property
    def urls(self) -> tuple[str, ...]:
        """Every address that the user wrote."""
        listing = self.listing or Listing(())
        lines = (*self.required, *listing.requirements, *listing.constraints, *listing.overrides)
        wheelhouse = [self.wheelhouse] if self.wheelhouse and is_url(self.wheelhouse) else []
        return (*(line.url for line in lines if line.url), *listing.index_urls, *wheelhouse)

    def with_urls(self, change: Callable[[str], str]) -> Request:
        def changed(lines: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
            return tuple(with_url(line, change(line.url)) if line.url else line for line in lines)

        listing, wheelhouse = self.listing, self.wheelhouse
        if listing:
            listing = replace(
                listing,
                requirements=changed(listing.requirements),
                constraints=changed(listing.constraints),
                overrides=changed(listing.overrides),
                index=listing.index and change(listing.index),
                extra_indexes=tuple(map(change, listing.extra_indexes)),
                find_links=tuple(map(change, listing.find_links)),
            )
        if wheelhouse and is_url(wheelhouse):
            wheelhouse = change(wheelhouse)
        required = changed(self.required)
        return replace(self, required=required, listing=listing, wheelhouse=wheelhouse)

    @property
    def paths(self) -> list[str]:
        """The files and folders that it names: -r, --for, --matrix and --wheelhouse."""
        folder = None if self.wheelhouse in self.urls else self.wheelhouse
        files = (file for part in (self.listing, self.jobs) if part for file in part.files)
        return [*files, *(p.folder for p in self.projects), *filter(None, (self.matrix, folder))]

    @property
    def projects(self) -> tuple[Project, ...]:
        return self.listing.projects if self.listing else ()

    def with_paths(self, change: Callable[[str], str]) -> Request:
        listing, wheelhouse = self.listing, self.wheelhouse
        if listing:
            projects = tuple(replace(p, folder=change(p.folder)) for p in listing.projects)
            listing = replace(listing, files=tuple(map(change, listing.files)), projects=projects)
        if wheelhouse and not is_url(wheelhouse) and not wheelhouse.startswith("${"):
            wheelhouse = change(wheelhouse)
        matrix = self.matrix and change(self.matrix)
        jobs = self.jobs and replace(self.jobs, files=tuple(map(change, self.jobs.files)))
        return replace(self, listing=listing, jobs=jobs, matrix=matrix, wheelhouse=wheelhouse)

    def required_on(self, target: Target) -> list[Requirement]:
        """The requirements whose markers hold on the target."""
        return list(filter(target.admits, self.requirements))

    def allows_python(self, python: Release) -> bool:
        """Whether the user's files admit some patch release of it."""
        pythons = self.listing.pythons if self.listing else None
        return not pythons or not (pythons & f"=={python}.*").is_unsatisfiable()

    @property
    def required_names(self) -> set[str]:
        return {name_of(requirement) for requirement in self.requirements}


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def apt_name(entry: str) -> str:
    return entry.partition("=")[0]


def pinned_version(requirement: Requirement) -> Version | None:
    pins = (c.version for c in requirement.specifier if c.operator == "==" and "*" not in c.version)
    return next(map(Version, pins), None)


def with_versions(requirement: Requirement, versions: str) -> Requirement:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return Requirement(f"{requirement.name}{extras}{versions}{marker}")


def with_url(requirement: Requirement, url: str) -> Requirement:
    changed = with_versions(requirement, "")
    changed.url = url
    return changed


def public(version: Version) -> Version:
    """The version without its local part, such as +cu118."""
    return Version(version.public) if version.local else version


def cuda_tag(cuda: Release) -> str:
    return f"cu{cuda.major}{cuda.minor}"


def cuda_in_tag(text: str | None) -> Release | None:
    tag = re.fullmatch(r"cu([0-9]{2})([0-9])", text or "")
    return Release(int(tag[1]), int(tag[2])) if tag else None


def _invalid(text: str, what: str, fix: str) -> UsageError:
    return UsageError.because("bad-input", f"{text!r} is not {what}", fix)


def _release(text: str, what: str, major: int | None, example: str) -> Release:
    with suppress(ValueError):
        release = Release.parse(text.strip())
        if major in (None, release.major):
            return release
    raise _invalid(text, f"a {what} version", f"Give major.minor, such as {example}.")


def parse_cuda(text: str) -> Release:
    """Takes 11.8, 11.8.0 and cu118."""
    return cuda_in_tag(text.strip().lower()) or _release(text, "CUDA", None, "12.4")


def parse_python(text: str) -> Release:
    return _release(text, "Python", 3, "3.11")


def parse_glibc(text: str) -> Release:
    return _release(text, "glibc", 2, "2.31; `ldd --version` prints it")


def parse_driver(text: str) -> Version:
    if not re.fullmatch(r"[0-9]{3,4}(\.[0-9]+){0,2}", text.strip()):
        fix = "Give what nvidia-smi prints after `Driver Version`, such as 535.104.05."
        raise _invalid(text, "a driver version", fix)
    return Version(text)


def driver_text(version: Version) -> str:
    """NVIDIA writes two digits after each dot, which parsing drops: 450.80.02."""
    return ".".join(f"{part:02d}" for part in version.release)


def driver_meets(driver: Version, minimum: Version) -> bool:
    """Compare only the parts that were given: driver 525 stands for its whole branch."""
    return driver.release >= minimum.release[: len(driver.release)]


def parse_requirement(text: str) -> Requirement:
    fix = "Write a name and, if you like, versions: trl, or 'trl>=0.9,<1'; or 'NAME @ URL'."
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement as error:
        if re.match(r"\s*(-e|[./~])", text):
            fix = "Give a project's folder to -r, as in `-r .`; a wheel as 'NAME @ file:///PATH'."
        raise _invalid(text, "a requirement", fix) from error
    if requirement.url and not _URL_SCHEME.match(fill_in(requirement.url)):
        fix = "Write NAME @ git+https://..., https://... or file:///..."
        raise _invalid(requirement.url, "a URL", fix)
    return requirement


def parse_variable(text: str) -> tuple[str, str]:
    if not re.fullmatch(r"[A-Za-z_]\w*=.*", text, re.ASCII) or not text.isprintable():
        fix = "Write NAME=VALUE, such as MMCV_WITH_OPS=1."
        raise UsageError.because("bad-input", f"{text!r} does not set a variable", fix)
    name, _, value = text.partition("=")
    return name, value


def parse_switch(text: str) -> bool:
    if (answer := parse_boolean(text, short_forms=False)) is None:
        raise _invalid(text, "a boolean", "Write true or false.")
    return answer


def parse_resolver(text: str) -> str:
    if text not in RESOLVERS:
        raise _invalid(text, "a resolver", f"Use {' or '.join(RESOLVERS)}.")
    return text


def parse_ignore(text: str) -> str:
    """Takes CAUSE and CAUSE:PACKAGE."""
    cause, colon, package = text.partition(":")
    cause = cause.strip().lower().replace("_", "-")
    if cause not in catalogue():
        fix = "Give the name that the error has in brackets, such as undefined-symbol."
        for nearest in difflib.get_close_matches(cause, catalogue(), n=1, cutoff=0.5):
            fix = f"Did you mean {nearest}? Give the name that the error has in brackets."
        raise _invalid(cause, "a cause that envsmith knows", fix)
    return f"{cause}:{parse_package_name(package)}" if colon else cause


def parse_apt(text: str) -> str:
    """Takes NAME and NAME=VERSION. To apt, a name that ends in - asks for a removal."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*[a-z0-9+](=[0-9][A-Za-z0-9.+~:-]*)?", text.strip()):
        fix = "Write one name in lower case, such as libgl1, or NAME=VERSION."
        raise _invalid(text, "a system package", fix)
    return text.strip()


def parse_package_name(text: str) -> str:
    try:
        return canonicalize_name(text.strip(), validate=True)
    except ValueError as error:
        raise _invalid(text, "a package name", "Give a name alone, such as deepspeed.") from error
