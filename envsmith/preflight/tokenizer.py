"""A model's tokenizer, from its data files. One that needs the model's own code is not loaded."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envsmith.errors import UsageError
from envsmith.job.model_files import ModelFiles
from envsmith.util.files import read_text

_SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", "<|endoftext|>")
_FILE_NAMES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")


@dataclass(frozen=True)
class Tokenizer:
    """The same few operations, whichever library loaded the tokenizer."""

    vocabulary: Mapping[str, int]
    # Special and added tokens, which stand between stretches of text.
    markers: frozenset[int]
    # The special tokens that it adds around every text.
    frame: tuple[int, ...]
    # Neither adds nor drops special tokens.
    encode: Callable[[str], list[int]]
    decode: Callable[[Sequence[int]], str]
    name: str = ""
    pad: str | None = None

    @cached_property
    def size(self) -> int:
        return max(self.vocabulary.values()) + 1


def read_tokenizer(repository: ModelFiles) -> Tokenizer | None:
    path = next(filter(None, map(repository.file, _FILE_NAMES)), None)
    if path is None:
        return None
    config = repository.json("tokenizer_config.json") or {}
    try:
        if path.suffix == ".model":
            own = _from_sentencepiece(path)
        else:
            own = _from_definition(_definition(path, repository, config))
        if not own.vocabulary:
            raise ValueError("it has no tokens")
        added = _added_tokens(repository, config)
    except Exception as error:  # Both libraries raise a plain Exception for a damaged file.
        message = f"cannot read {path}: {str(error).partition(chr(10))[0][:200]}"
        raise UsageError.because("bad-input", message, "Save the tokenizer again.") from error
    vocabulary = {**own.vocabulary, **added}
    pad = _pad_token(repository, config)
    if pad is not None and pad not in vocabulary:  # transformers appends it on loading.
        vocabulary[pad] = max(vocabulary.values()) + 1
    special = {id_ for token, id_ in vocabulary.items() if token in added or token == pad}
    markers = own.markers | special
    return replace(own, name=repository.name, vocabulary=vocabulary, markers=markers, pad=pad)


def _pad_token(repository: ModelFiles, config: Mapping[str, Any]) -> str | None:
    if not (pad := config.get("pad_token")):
        pad = (repository.json("special_tokens_map.json") or {}).get("pad_token")
    pad = pad.get("content") if isinstance(pad, dict) else pad
    return pad if isinstance(pad, str) else None


def _added_tokens(repository: ModelFiles, config: Mapping[str, Any]) -> dict[str, int]:
    listed = config.get("added_tokens_decoder") or {}
    added = {token["content"]: int(id_) for id_, token in listed.items()}
    return added or {t: int(i) for t, i in (repository.json("added_tokens.json") or {}).items()}


def _definition(path: Path, repository: ModelFiles, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tokenizer.json, made from GPT-2's or BERT's older files if need be."""
    if path.name == "tokenizer.json":  # Larger than any other text that is read whole.
        return {**json.loads(path.read_bytes()), "truncation": None, "padding": None}
    common = {"version": "1.0", "added_tokens": []}
    if path.name == "vocab.json":
        merges = repository.file("merges.txt")
        if merges is None:
            raise ValueError("it has no merges.txt beside it")
        lines = read_text(merges).split("\n")
        pairs = [line for line in lines if line and not line.startswith("#version")]
        level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
        model = {"type": "BPE", "vocab": json.loads(path.read_bytes()), "merges": pairs}
        return {**common, "model": model, "pre_tokenizer": level, "decoder": level}
    words = {word: id_ for id_, word in enumerate(read_text(path).rstrip("\n").split("\n"))}
    model = {"type": "WordPiece", "vocab": words, "unk_token": "[UNK]"}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    normalizer = {"type": "BertNormalizer", "lowercase": config.get("do_lower_case", True)}
    normalizer |= {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    return {
        **common,
        "model": model,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
    }


def _from_definition(definition: dict[str, Any]) -> Tokenizer:
    import tokenizers

    # Tidying spaces on the way out would change the ids on the way back.
    if (definition.get("decoder") or {}).get("cleanup"):
        definition["decoder"]["cleanup"] = False
    loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(definition))
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded  # From tokenizers 1.0.
    vocabulary = loaded.get_vocab()
    markers = {token["id"] for token in definition.get("added_tokens") or ()}
    markers |= {vocabulary[token] for token in _SPECIAL_TOKENS if token in vocabulary}
    return Tokenizer(
        vocabulary,
        frozenset(markers),
        tuple(map(int, loaded.encode("").ids)),
        lambda text: list(map(int, loaded.encode(text, add_special_tokens=False).ids)),
        lambda ids: str(loaded.decode(list(ids), skip_special_tokens=False)),
    )


def _from_sentencepiece(path: Path) -> Tokenizer:
    from sentencepiece import SentencePieceProcessor

    loaded = SentencePieceProcessor(model_file=str(path))
    ids = range(loaded.get_piece_size())
    return Tokenizer(
        {loaded.id_to_piece(id_): id_ for id_ in ids},
        frozenset(id_ for id_ in ids if loaded.is_control(id_) or loaded.is_unknown(id_)),
        (),
        loaded.encode,
        lambda ids: str(loaded.decode(list(ids))),
    )
