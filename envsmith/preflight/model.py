"""A model's shape, from its config.json alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from envsmith.job.model_files import ModelFiles, read_model_config
from envsmith.job.trainers import Dtype
from envsmith.model.job_files import ModelFacts
from envsmith.preflight.facts import Family, job_facts
from envsmith.preflight.read_job import dtype_named

Task = Literal["tokens", "row-classes", "token-classes", "other"]
_TASKS: dict[str, Task] = {
    "SequenceClassification": "row-classes",
    "TokenClassification": "token-classes",
    "QuestionAnswering": "other",
    "MultipleChoice": "other",
}
_LARGEST = 10**9
# The names that each size has in different models' configs, in order of preference.
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
_LAYERS = ("encoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads")
_WIDTH: tuple[str, ...] = ("intermediate_size", "n_inner", "d_ff", "ffn_dim", "encoder_ffn_dim")
_WIDTH += ("hidden_dim", "ffn_hidden_size")


@dataclass(frozen=True)
class Shape:
    """The sizes of a transformer's layers."""

    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    width: int
    gated: bool
    # Of an encoder-decoder: how many of the layers also attend to the encoder.
    cross_layers: int = 0
    experts: int = 1
    active_experts: int = 1

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each linear layer in a block."""
        inner, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        hidden, width = self.hidden, self.width
        attention = {"q": (hidden, inner), "k": (hidden, kv), "v": (hidden, kv)}
        gate = {"gate": (hidden, width)} if self.gated else {}
        feed_forward = {**gate, "up": (hidden, width), "down": (width, hidden)}
        return {**attention, "o": (inner, hidden), **feed_forward}

    @property
    def block_parameters(self) -> int:
        sizes = {name: inputs * outputs for name, (inputs, outputs) in self.matrices.items()}
        attention = sum(sizes.pop(name) for name in "qkvo")
        forward = sum(sizes.values()) * self.experts
        return self.layers * (attention + forward) + self.cross_layers * attention


@dataclass(frozen=True)
class Model:
    """What a model's config.json says that bears on its data and its memory."""

    name: str
    # That of its text model, where `facts` has the whole model's.
    model_type: str
    facts: ModelFacts
    family: Family
    is_known_family: bool
    vocabulary: int | None
    positions: int | None
    pad_id: int | None
    task: Task
    classes: int | None
    # None if the config does not give it.
    shape: Shape | None
    is_tied: bool
    dtype: Dtype | None
    attention_dropout: bool
    # How the stored weights are quantized, and to how many bits.
    quantized: tuple[str, int] | None
    has_more_than_text: bool

    @property
    def embedding_parameters(self) -> int:
        assert self.shape
        tables = (self.vocabulary or 0) * (1 if self.is_tied or self.task != "tokens" else 2)
        if self.family.positions == "learned":
            tables += self.positions or 0
        return tables * self.shape.hidden

    @property
    def parameters(self) -> int:
        """Norms and biases are left out, since they are under a thousandth of the count."""
        assert self.shape
        return self.shape.block_parameters + self.embedding_parameters


def read_model(repository: ModelFiles) -> Model:
    return model_from(read_model_config(repository), repository.name)


def model_from(outer: Mapping[str, Any], name: str) -> Model:
    inner = (outer.get(key) for key in ("text_config", "llm_config", "language_config"))
    text = next((part for part in inner if isinstance(part, dict)), None)
    config = {**outer, **(text or {})}
    model_type = str(config.get("model_type", ""))
    known = next((family for family in job_facts().families if model_type in family.types), None)
    family = known or Family()
    if config.get("alibi") or config.get("position_embedding_type") == "alibi":
        family = replace(family, positions="none")
    architectures = str(outer.get("architectures"))
    task: Task = next((task for word, task in _TASKS.items() if word in architectures), "tokens")
    labels, pad = config.get("id2label"), config.get("pad_token_id")
    dropouts = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob", "dropout_rate")
    own_key = "embedding_size" if model_type == "olmo" else ""
    return Model(
        name=name,
        model_type=model_type,
        facts=ModelFacts.of(name, outer),
        family=family,
        is_known_family=known is not None,
        vocabulary=_size(config, own_key, "padded_vocab_size", "vocab_size"),
        positions=None if family.positions == "none" else _positions(config, family),
        pad_id=pad if isinstance(pad, int) else None,
        task=task,
        classes=len(labels) if isinstance(labels, dict) else _size(config, "num_labels"),
        shape=_shape(config, family),
        is_tied=bool(config.get("tie_word_embeddings", family.tied)),
        dtype=dtype_named(config.get("dtype") or config.get("torch_dtype")),
        attention_dropout=any(config.get(key) for key in dropouts),
        quantized=_quantized(config.get("quantization_config")),
        has_more_than_text=text is not None or "vision_config" in outer,
    )


def _size(config: Mapping[str, Any], *keys: str) -> int | None:
    values = (config.get(key) for key in keys)
    return next((v for v in values if type(v) is int and 0 < v < _LARGEST), None)


def _positions(config: Mapping[str, Any], family: Family) -> int | None:
    keys = ("max_position_embeddings", "n_positions", "max_sequence_length", "seq_length", "n_ctx")
    if not (positions := _size(config, *keys)):
        return None
    scaling = config.get("rope_scaling") or config.get("rope_parameters")
    scaling = scaling if isinstance(scaling, dict) else {}
    factor = scaling.get("factor")
    if not (isinstance(factor, int | float) and factor >= 1):
        return positions - family.reserved
    if scaling.get("rope_type", scaling.get("type")) == "llama3":
        return positions  # Its config gives the number after scaling.
    original = _size(scaling, "original_max_position_embeddings") or positions
    return max(positions, int(original * min(factor, 1e6)))


def _shape(config: Mapping[str, Any], family: Family) -> Shape | None:
    hidden, layers, heads = (_size(config, *keys) for keys in (_HIDDEN, _LAYERS, _HEADS))
    if not (hidden and layers and heads):
        return None
    experts = _size(config, "num_local_experts", "num_experts", "n_routed_experts") or 1
    width = _size(config, "moe_intermediate_size" if experts > 1 else "", *_WIDTH) or 4 * hidden
    is_multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    kv_heads = _size(config, "num_key_value_heads", "num_kv_heads", "n_head_kv") or heads
    decoder = _size(config, "decoder_layers", "num_decoder_layers") or layers
    cross_layers = decoder if config.get("is_encoder_decoder") else 0
    return Shape(
        hidden=hidden,
        layers=layers + cross_layers,
        heads=heads,
        kv_heads=1 if is_multi_query else kv_heads,
        head_size=_size(config, "head_dim", "d_kv", "kv_channels") or hidden // heads,
        width=width // 2 if family.halved_width else width,
        gated=family.gated or "gated" in str(config.get("feed_forward_proj")),
        cross_layers=cross_layers,
        experts=experts,
        active_experts=_size(config, "num_experts_per_tok") or 1,
    )


def _quantized(config: Any) -> tuple[str, int] | None:
    if not isinstance(config, dict):
        return None
    method = str(config.get("quant_method", "bitsandbytes"))
    is_eight = config.get("load_in_8bit") or method == "fp8"
    return method, _size(config, "bits") or (8 if is_eight else 4)
