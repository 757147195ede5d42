"""Write the Job for a user's command, and say what its image's evidence shows."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envsmith.build.export.requirements import EXPORT_HEADER
from envsmith.build.records import changed_code
from envsmith.context import Context
from envsmith.errors import MALFORMED, BrokenError, UsageError
from envsmith.findings import Finding, finding
from envsmith.kube.image import PushedImage, pushed_name
from envsmith.kube.manifest import as_yaml, container_in, container_patch, job_manifest
from envsmith.kube.options import KubeOptions
from envsmith.kube.placement import Json, Placement, named_gpus, place
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.lockfile import read_lock
from envsmith.publish.verify import VerifyResult, verify


@dataclass(frozen=True)
class JobOptions:
    """The flags of `envsmith export job`."""

    command: Sequence[str]
    kubernetes: KubeOptions
    lock_path: Path | None = None
    image: str | None = None
    name: str | None = None
    require_gpu: bool = False


@dataclass(frozen=True)
class ExportedJob:
    """A manifest, with what its reader should know of the image and of the pod."""

    text: str
    summary: tuple[str, ...]
    verified: VerifyResult
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        keys = self.verified.to_json()
        return {name: keys[name] for name in ("image", "level", "proved")}


def export_job(options: JobOptions, context: Context) -> ExportedJob:
    """Only the registry is contacted, and never a cluster."""
    _refuse_bad_text(options)
    lock_path, kubernetes = options.lock_path or DEFAULT_LOCK, options.kubernetes
    image = PushedImage.read(options.image or pushed_name(read_lock(lock_path), lock_path), context)
    table = context.about(image.lock).matrix_if_found.gpus
    verified = verify(image.remote, named_gpus(kubernetes, table))
    findings = tuple(_as_advice(found, image) for found in verified.findings)
    findings += (*changed_code(image.source, context.cache), *_slips(options))
    if options.require_gpu and not verified.is_gpu_tested:
        message = f"{image.remote.name} is not known to have passed on its GPU"
        raise BrokenError(finding("gpu-unverified", message, fix=_how_to_verify(image)), *findings)

    targets = image.lock.target.gpus if image.lock else ()
    placement = place(targets, image.architecture, kubernetes, table)
    # Without a folder of its own it would start in /, where it cannot write.
    additions = {} if image.working_dir else container_patch(workingDir="/tmp")

    def named(name: str) -> Json:
        command = options.command
        return job_manifest(name, image.remote.name, command, placement, kubernetes, additions)

    # A Job cannot be changed, so `kubectl apply` needs a new name for each new manifest.
    suffix = hashlib.sha256(as_yaml(named("train")).encode()).hexdigest()[:8]
    manifest = named(options.name or f"train-{suffix}")
    evidence = _evidence_in_words(verified)
    text = f"{EXPORT_HEADER} Start it with: kubectl apply -f THIS_FILE\n# {evidence}\n"
    try:
        pod = _pod_in_words(manifest, placement)
    except MALFORMED as error:
        message = "after the patch, the container's resources or volumeMounts are not well formed"
        raise UsageError.because("bad-input", message, "Write them as in a Job.") from error
    summary = (f"The Job runs {image.remote.name}", evidence, *pod)
    return ExportedJob(text + as_yaml(manifest), summary, verified, findings)


def _refuse_bad_text(options: JobOptions) -> None:
    name = options.name
    if name is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        fix = "Use up to 63 lower-case letters, digits and hyphens."
        raise UsageError.because("bad-input", f"{name!r} cannot be the name of a Job", fix)
    if re.search("[\ud800-\udfff]", "".join(options.command)):
        message = "the command is not UTF-8 text, which is all that a manifest can hold"
        raise UsageError.because("bad-input", message, "Put it in a script.")


def _slips(options: JobOptions) -> Iterator[Finding]:
    kubernetes = options.kubernetes
    chosen = {"--kubeconfig": kubernetes.kubeconfig, "--context": kubernetes.context}
    if flags := [f"{flag}={value}" for flag, value in chosen.items() if value]:
        fix = f"Start it with: {shlex.join(['kubectl', *flags])} apply -f FILE"
        yield finding(
            "bad-input", "a manifest cannot name its cluster", severity="warning", fix=fix
        )
    if " " in options.command[0]:
        message = "the command's first word has a space, and no shell will split it"
        fix = "Leave the quotes out, or put `sh -c` before it."
        yield finding("bad-input", message, severity="warning", fix=fix)


def _as_advice(found: Finding, image: PushedImage) -> Finding:
    """The job is the user's to run, so no gap in the evidence stops the export."""
    is_untested = found.cause in ("evidence-missing", "gpu-unverified")
    fix = _how_to_verify(image) if is_untested else found.fix
    return replace(found, severity="note" if found.severity == "note" else "warning", fix=fix)


def _how_to_verify(image: PushedImage) -> str:
    smoke = f"envsmith smoke --on kubernetes --image {image.remote.name} --report FILE"
    return f"Run `{smoke}`, and give that report to `envsmith publish`."


def _evidence_in_words(verified: VerifyResult) -> str:
    if verified.level is None:
        return "Nothing is verified: no smoke test of this digest has been published."
    if not verified.is_gpu_tested:
        return "This digest passed its smoke test, but not on the Job's GPU, which is unverified."
    # Whoever can push to the repository wrote these names, and they go into a comment.
    names = (run.report.gpus[0].name for run in verified.runs if run.capability)
    gpus = re.sub(r"[^ -~]", " ", ", ".join(dict.fromkeys(names)))
    signed = "is unsigned" if verified.signature == "none" else "has a signature, not checked here"
    return f"This digest passed its smoke test on {gpus}. That evidence {signed}."


def _pod_in_words(manifest: Json, placement: Placement) -> list[str]:
    container = container_in(manifest["spec"]["template"]["spec"]["containers"])
    limits = container.get("resources", {}).get("limits", {})
    cpus, memory = (limits.get(name, "unlimited") for name in ("cpu", "memory"))
    folders = (mount.get("mountPath") for mount in container.get("volumeMounts", ()))
    kept = ", ".join(str(folder) for folder in folders if folder not in ("/tmp", "/dev/shm"))
    writes = f"Only what it writes to {kept} is kept."
    if not kept:
        writes = "Nothing that it writes is kept without --kubernetes-option=--volume=CLAIM:/DIR."
    return [
        f"It asks for {placement.wanted}, with {cpus} CPUs and {memory} of memory.",
        f"The command itself is untested, and does not run as root. {writes}",
    ]
