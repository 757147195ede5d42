"""What a lock pins for the user's own projects: the tools that build them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement

from envsmith.errors import UsageError
from envsmith.lock.source_builds import BuildPinner
from envsmith.model.lock import Lock, SourceBuild
from envsmith.model.request import Project, Request, name_of
from envsmith.model.target import Target
from envsmith.resolve.sdist_metadata import versions_in
from envsmith.sources.git import ask_git

# An image has no history to take a version from. Each of these tools reads one from a variable.
_VERSION_VARIABLES = {
    "setuptools-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "hatch-vcs": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "flit-scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
}
# A pure Python build has no use for torch, though many a project lists it.
_NO_TOOLS = frozenset({"torch"})


def project_builds(
    request: Request, target: Target, pinner: BuildPinner, old: Lock | None
) -> dict[str, SourceBuild]:
    """The existing lock's stay while the project asks for the same tools."""
    if old and (old.target.python, old.target.machine) != (target.python, target.machine):
        old = None
    kept = {p.name: p.build_requires for p in old.request.projects} if old else {}
    builds = {}
    for project in request.projects:
        if old and project.name and kept.get(project.name) == project.build_requires:
            builds[project.name] = old.project_builds[project.name]
        elif project.name:
            tools = pinner.tools_of(project.name, project.build_requires, target, {}, _NO_TOOLS)
            builds[project.name] = SourceBuild(tools, _version_of(project))
    return builds


def _version_of(project: Project) -> Mapping[str, str]:
    tools = (name_of(Requirement(line)) for line in project.build_requires)
    variables = [_VERSION_VARIABLES[name] for name in tools if name in _VERSION_VARIABLES]
    describe = ("describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*")
    tag = ask_git(Path(project.folder), *describe) if variables else None
    # In a monorepo it may begin with the package's name.
    version = next(versions_in(re.findall(r"\d+\.\d\S*", tag or "")), "0")
    return dict.fromkeys(variables, str(version))


def require_no_published_twin(lock: Lock) -> None:
    """Only uv can be told that a folder stands for a package which another one requires."""
    if twins := sorted(lock.project_builds.keys() & lock.versions.keys()):
        message = f"{lock.request.resolver} would lock the published {twins[0]} beside your own"
        raise UsageError.because("bad-input", message, "Use --resolver uv.")
