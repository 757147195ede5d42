"""From the signs in a log to its root cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from envsmith.explain.matches import OTHER_ERROR, Sighting
from envsmith.findings import Severity, catalogue
from envsmith.model.error_patterns import log_patterns

# In lines.
_SOON = 400


@dataclass(frozen=True)
class Suspect:
    cause: str
    severity: Severity
    sightings: tuple[Sighting, ...]
    # Later errors that it accounts for.
    effects: tuple[Sighting, ...] = ()
    # The log allows it, and does not prove it.
    is_guess: bool = False


def suspects(sightings: Sequence[Sighting]) -> list[Suspect]:
    """The root cause first; none if the log shows no cause."""
    shown: dict[str, list[Sighting]] = {}
    for sighting in sightings:
        if sighting.sign.role in ("sure", "warning", "in-library"):
            shown.setdefault(sighting.sign.causes[0], []).append(sighting)
    errors = [sighting for sighting in sightings if sighting.sign is OTHER_ERROR]
    symptoms = [s for s in sightings if s.sign.role == "symptom" and s not in errors]
    symptoms = [symptom for symptom in symptoms if not _is_clean_up(symptom, errors)]
    fatal = {cause for cause, seen in shown.items() if not all(s.is_warning for s in seen)}
    # A warning matters only if its cause can break something else.
    warned = [cause for cause in shown if cause not in fatal and catalogue()[cause].leads_to]
    possible = fatal or {cause for symptom in symptoms for cause in symptom.sign.causes}
    if not possible and errors:
        possible = {"unknown"}
    has_failed = bool(possible) or any(s.sign.role == "echo" for s in sightings)
    active = fatal | {c for c in warned if not possible or possible & {c, *_leads_to(c)}}
    roots = [c for c in shown if c in active and not any(c in _leads_to(o) for o in active)]

    raised = {cause for cause in roots if any(s.is_raised for s in shown[cause])}
    found = []
    for cause in roots:
        later = [shown[c][0] for c in shown if c in active and c in _leads_to(cause)]
        is_fatal = cause in raised or any(effect.is_raised for effect in later) or not raised
        later += [symptom for symptom in symptoms if symptom.sign.causes and is_fatal][:2]
        severity: Severity = "error" if has_failed and is_fatal else "warning"
        found.append(Suspect(cause, severity, tuple(shown[cause]), tuple(later)))
    found.sort(key=lambda suspect: suspect.severity)
    found = found or _guesses(symptoms)
    aside = [Suspect(c, "warning", tuple(shown[c])) for c in warned if c not in active]
    return found + aside if found else []


def _is_clean_up(symptom: Sighting, errors: Sequence[Sighting]) -> bool:
    return symptom.sign.may_be_clean_up and any(0 < symptom.line - e.line < _SOON for e in errors)


def _leads_to(cause: str) -> set[str]:
    return set(catalogue()[cause].leads_to)


def _guesses(symptoms: list[Sighting]) -> list[Suspect]:
    if not symptoms:
        return []
    sign = min((symptom.sign for symptom in symptoms), key=log_patterns().index)
    seen = tuple(symptom for symptom in symptoms if symptom.sign == sign)
    return [
        Suspect(cause, "warning" if rank else "error", seen, is_guess=True)
        for rank, cause in enumerate(sign.causes)
    ]
