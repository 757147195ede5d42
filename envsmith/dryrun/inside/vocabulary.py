"""The job's embedding and tokenizer, against which its ids are read."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ...smoke.probe.outcome import Problem
from ...smoke.probe.simulation.gaps import pass_on
from . import journal, patching
from .progress import progress
from .seen import MODEL_TOKENIZER, OWN_TOKENIZER
from .settings import RUN_FOLDER

# Trainers encode a few texts even if the data is tokenized already.
_TEXTS_OF_DATA = 32
# A tokenizer for DNA has four.
_LEAST_WORDS = 4
_TOKENIZERS = "transformers.tokenization_utils_base"
_texts_encoded = 0
_made: dict[str, list[Any]] = defaultdict(list)


def install() -> None:
    for module, kind in (
        ("torch.nn.modules.sparse", "Embedding"),
        ("transformers.modeling_utils", "PreTrainedModel"),
        (_TOKENIZERS, "PreTrainedTokenizerBase"),
    ):
        patching.around_later(module, f"{kind}.__init__", functools.partial(_note, kind))
    for method in ("__call__", "encode"):
        patching.around_later(_TOKENIZERS, f"PreTrainedTokenizerBase.{method}", _encode)


def _note(kind: str, real: Any, made: Any, /, *arguments: Any, **options: Any) -> None:
    pass_on(real, made, *arguments, **options)
    _made[kind].append(weakref.ref(made))


def _encode(real: Any, tokenizer: Any, *arguments: Any, **options: Any) -> Any:
    global _texts_encoded
    if _texts_encoded < _TEXTS_OF_DATA:
        with suppress(Exception):  # A job's own tokenizer need not know its size.
            if _is_blank(tokenizer):
                _warn_of_blank_tokenizer(tokenizer.name_or_path)
        text = arguments[0] if arguments else options.get("text")
        _texts_encoded += len(text) if isinstance(text, list) else 1
        if _texts_encoded >= _TEXTS_OF_DATA:
            journal.record("tokenizes", True)
    return pass_on(real, tokenizer, *arguments, **options)


def _is_blank(tokenizer: Any) -> bool:
    """Where it finds no files, transformers 5 makes up one with little but special tokens."""
    return len(tokenizer) < len(tokenizer.all_special_ids) + _LEAST_WORDS


@functools.lru_cache(maxsize=None)
def _warn_of_blank_tokenizer(name: str) -> None:
    message = (
        f"the tokenizer of {name} has no vocabulary, since its files are not here, so the ids, "
        "the lengths and the memory are not those of the real one"
    )
    journal.problem(Problem(message, "tokenizer-missing", severity="warning"))


def embedding_rows() -> int | None:
    """Of the largest embedding, so that no id is blamed which any of the models could take."""
    return max((each.num_embeddings for each in _living("Embedding")), default=None)


def save_tokenizers(rows: int | None) -> Any:
    """Leave them for envsmith, and return the one that the ids should be read with."""
    own = _only(_living("PreTrainedTokenizerBase"))
    model = getattr(progress.trainer, "model", None)
    model = model or _only(_living("PreTrainedModel"))
    name = getattr(model, "name_or_path", None)
    found = {} if own is None else {OWN_TOKENIZER: own}
    # An embedding of just the tokenizer's size was made for it.
    if name and (own is None or (own.name_or_path != name and len(own) != rows)):
        with suppress(Exception):  # A model's folder need not have one.
            load = sys.modules["transformers"].AutoTokenizer.from_pretrained
            models = load(name, trust_remote_code=False)
            if not _is_blank(models):
                found[MODEL_TOKENIZER] = models
    for folder, tokenizer in found.items():
        tokenizer.save_pretrained(str(RUN_FOLDER / folder))
    journal.record("tokenizers", {folder: each.name_or_path for folder, each in found.items()})
    return next(iter(found.values()), None)


def _only(candidates: list[Any]) -> Any:
    by_name = {each.name_or_path: each for each in candidates if getattr(each, "name_or_path", "")}
    return next(iter(by_name.values())) if len(by_name) == 1 else None


def _living(kind: str) -> list[Any]:
    return [each for each in (reference() for reference in _made[kind]) if each is not None]
