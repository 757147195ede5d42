"""`lock --for`: turn job files into requirements, each with its reason."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.context import Context
from envsmith.errors import EnvsmithError
from envsmith.findings import Finding, Severity, finding
from envsmith.job.files import jobs_in
from envsmith.job.gather import GatheredJob
from envsmith.job.model_files import ModelFiles, may_ask_the_hub, read_model_config
from envsmith.job.model_types import releases_with
from envsmith.job.needs import Need, distinct, has_key, is_on, need_facts, needs_of, needs_of_model
from envsmith.job.settings import names_deepspeed_file, setting_of
from envsmith.job.trainers import known_trainers
from envsmith.model.job_files import JobFiles, ModelFacts
from envsmith.model.request import Request, name_of


@dataclass(frozen=True)
class JobRequirements:
    """What the job files add to a request, why, and what could not be learnt from them."""

    jobs: JobFiles
    reasons: Mapping[str, str]
    findings: tuple[Finding, ...]


def read_job_files(request: Request, known: JobFiles | None, context: Context) -> JobRequirements:
    """`known` is the existing lock's record, which stands in for a model that cannot be read."""
    assert request.jobs
    reader = _Reader(context, {model.name: model for model in known.models} if known else {})
    for name in request.jobs.files:
        reader.read(Path(name))
    if not reader.has_trainer:
        message = f"no trainer was recognised in {' or '.join(request.jobs.files)}"
        reader.say(message, "Name it with --with, or give the script that starts the job.")

    needs = distinct(reader.needs)
    wanted = {need.package for need in needs}
    # An extra or a bound must not go against the user's word.
    free = wanted - {*request.without, *map(name_of, request.required)}
    requirements = [_requirement(name, free) for name in sorted(wanted - {"transformers"})]
    reasons = {need.package: need.reason for need in needs}
    if reader.model_reasons:
        reasons["transformers"] = ", and ".join(dict.fromkeys(reader.model_reasons))
    if "transformers" in reasons:
        requirements.append(Requirement(f"transformers{reader.transformers}"))
    models = tuple(reader.models[name] for name in sorted(reader.models))
    jobs = JobFiles(request.jobs.files, tuple(requirements), models)

    for requirement in filter(request.overrules, requirements):
        name = name_of(requirement)
        flag = "--without" if name in request.without else "--with"
        message = f"{flag} overrules the job, which needs {requirement} for {reasons.pop(name)}"
        fix = f"Drop that {flag}, or change the job."
        reader.findings.append(
            finding("job-needs-package", message, severity="warning", fix=fix, packages=[name])
        )
    return JobRequirements(jobs, reasons, tuple(dict.fromkeys(reader.findings)))


def _requirement(name: str, free: set[str]) -> Requirement:
    bound = need_facts().lower_bounds.get(name, "") if name in free else ""
    requirement = Requirement(name + bound)
    extras = need_facts().extras.get(name, {})
    requirement.extras = {extra for package, extra in extras.items() if package in free}
    return requirement


@dataclass(frozen=True)
class _NamedModel:
    # As the job writes it, and where that leads on this machine.
    name: str
    place: str
    is_trusted: bool


@dataclass
class _Reader:
    """Gathers the needs of several files."""

    context: Context
    known: Mapping[str, ModelFacts]
    needs: list[Need] = field(default_factory=list)
    models: dict[str, ModelFacts] = field(default_factory=dict)
    transformers: SpecifierSet = field(default_factory=SpecifierSet)
    model_reasons: list[str] = field(default_factory=list)
    has_trainer: bool = False
    findings: list[Finding] = field(default_factory=list)

    def say(self, message: str, fix: str | None = None, severity: Severity = "warning") -> None:
        self.findings.append(finding("job-unread", message, severity=severity, fix=fix))

    def read(self, path: Path) -> None:
        jobs, before = jobs_in(path), len(self.needs)
        models: list[_NamedModel] = []
        for job in jobs:
            self.needs += needs_of(job)
            self.has_trainer |= bool(job.trainer.name or (job.script and job.script.imports))
            for what in _unread(job):
                self.say(f"{path} may need more: envsmith did not read {what}")
            models += _models_of(job)
        for named in dict.fromkeys(models):
            if model := self._model(named.name, named.place):
                self._add_model(model, named.is_trusted)
        packages = {need.package for need in self.needs[before:]}
        is_loading = "transformers" in packages or any(
            trainer.uses_transformers and (trainer.package or trainer.name) in packages
            for trainer in known_trainers().values()
        )
        if is_loading and not models:
            message = f"{path} names no model, so transformers was not chosen for one"
            self.say(message, "Check it with `envsmith preflight --model NAME`.", "note")

    def _model(self, name: str, place: str) -> ModelFacts | None:
        is_online = may_ask_the_hub(self.context.sources)
        try:
            config = read_model_config(replace(ModelFiles.named(place), is_online=is_online))
        except EnvsmithError as error:
            if name in self.known:
                self.say(f"the lock's record of {name} was used: {error}", severity="note")
            else:
                message = f"transformers was not chosen for the model: {error}"
                self.say(message, error.findings[0].fix)
            return self.known.get(name)
        return ModelFacts.of(name, config)

    def _add_model(self, model: ModelFacts, trusts_code: bool) -> None:
        self.models[model.name] = model
        self.needs += needs_of_model(model)
        subject = f"{model.name} ({model.type or 'no model_type'})"
        fix = "If the model's page names a release of transformers, ask for it with --with."
        if model.has_code and trusts_code:
            self.say(f"{subject} runs its own code, whose needs were not read", fix, "note")
        elif (releases := releases_with(model.type, self.context.remote)) is None:
            needs = "it needs trust_remote_code" if model.has_code else "the job may not load it"
            self.say(f"no release of transformers knows {subject}, so {needs}", fix)
        else:
            self.transformers &= releases
            self.model_reasons.append(f"{subject}, known to {releases}" if releases else subject)


def _models_of(job: GatheredJob) -> Iterator[_NamedModel]:
    # Beside another key for the model, model_name is what the result will be called.
    own = sorted(job.settings, key=lambda item: item.key == "model_name")
    own = [item for item in own if setting_of(item.key) == "model" and is_on(item)][:1]
    others = [s for s in job.settings if has_key(s, need_facts().other_models) and is_on(s)]
    named = [
        (name, item.file) for item in (*own, *others) for name in item.values if name != "true"
    ]
    named += [(name, job.launch.script) for name in (job.script.models if job.script else ())]
    for name, file in named:
        place = job.stated.located(re.sub(r"^\$(HOME|\{HOME\})/", "~/", name), file)
        yield _NamedModel(name, str(place or name), job.trusts_remote_code)


def _unread(job: GatheredJob) -> Iterator[str]:
    # Whatever DeepSpeed's file holds, it needs only DeepSpeed.
    yield from (note for item, note in job.unread if not names_deepspeed_file(item))
    if job.script:
        yield from job.script.unchecked
        unknown = [m for m in job.script.imports if m != "torch" and not need_facts().package_of(m)]
        if unknown:
            yield f"which packages have the modules {', '.join(unknown)}"
    elif job.launch.name and not job.launch.trainer:
        yield f"the code of `{job.launch.name}`, which was not found"
