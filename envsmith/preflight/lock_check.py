"""A job's needs and its model against the lock."""

from __future__ import annotations

from collections.abc import Iterator

from envsmith.findings import Finding, finding
from envsmith.job.model_types import model_types
from envsmith.job.needs import distinct, need_facts, needs_of_model
from envsmith.model.job_files import ModelFacts
from envsmith.model.lock import Lock
from envsmith.preflight.job import Job


def missing_packages(job: Job, model: ModelFacts | None, lock: Lock) -> Iterator[Finding]:
    for need in distinct([*job.needs, *(needs_of_model(model) if model else ())]):
        name = need.package
        if name in lock.versions:
            continue
        # A trainer is often installed from its own checkout, on top of the lock.
        may_be_met = need.is_trainer or need_facts().substitutes.get(name) in lock.versions
        yield finding(
            "attention-unsupported" if name.startswith("flash-attn") else "job-needs-package",
            f"the job needs {name}, which the lock does not have, for {need.reason}",
            severity="warning" if may_be_met else "error",
            fix=f"Run `envsmith lock --with {name}`, or change the job.",
            packages=[name],
        )


def check_model_type(job: Job, model: ModelFacts, lock: Lock) -> Finding | str | None:
    """Return an error if the locked transformers lacks the model, or why that is not known."""
    version, table = lock.versions.get("transformers"), model_types()
    if version is None or not job.trainer.uses_transformers:
        return None
    subject = f"whether transformers {version} can load {model.name}"
    if model.has_code and (job.trusts_remote_code or not job.is_described):
        return f"{subject}, which has its own code"
    releases = table.releases_with(model.type)
    if version < table.oldest and releases is not None and table.oldest in releases:
        return f"{subject}: only releases from {table.oldest} were measured"
    if releases is None and (version > table.newest or version.is_devrelease):
        return f"{subject}: no release up to {table.newest} knows {model.type}"
    if releases is not None and version.base_version in releases:
        return None
    fix = f"Run `envsmith lock --with 'transformers{releases}'`."
    if releases is None:
        fix = "Set trust_remote_code." if model.has_code else "Try `envsmith lock --for FILE`."
    return finding(
        "model-unsupported",
        f"transformers {version} does not know {model.type!r}, the type of {model.name}",
        # A trainer or a script may register a type of its own.
        severity="warning" if releases is None or model.has_code else "error",
        fix=fix,
        packages=["transformers"],
    )
