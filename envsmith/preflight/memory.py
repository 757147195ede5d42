"""What a training job keeps in each GPU's memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from envsmith.preflight.estimates import GIB, Estimate, Term, amount, estimate_of, gib
from envsmith.preflight.job import Job
from envsmith.preflight.model import Model, Shape

# The allocator holds more than its tensors, and CUDA's context and libraries take their own.
ALLOCATOR_SLACK, CONTEXT = 0.15, 0.75 * GIB
# DeepSpeed's default reduce bucket, and the weights that stage 3 keeps gathered.
_BUCKET, _LIVE_WEIGHTS = 5e8, 1e9
# The matrices that a LoRA target stands for.
_TARGETS = {
    "q k v": ("c_attn", "query_key_value", "qkv_proj", "wqkv", "w_pack"),
    "q": ("q_proj", "q", "query", "q_lin"),
    "k": ("k_proj", "k", "key", "k_lin"),
    "v": ("v_proj", "v", "value", "v_lin"),
    "o": ("o_proj", "o", "out_proj", "dense", "out_lin"),
    "o down": ("c_proj",),
    "gate": ("gate_proj", "w1", "wi_0"),
    "gate up": ("gate_up_proj",),
    "up": ("up_proj", "w2", "fc1", "c_fc", "dense_h_to_4h", "wi", "wi_1"),
    "down": ("down_proj", "fc2", "dense_4h_to_h", "wo"),
}


@dataclass(frozen=True)
class Training:
    """A job whose batch, length, devices, dtype and attention are all settled."""

    job: Job
    model: Model

    @property
    def shape(self) -> Shape:
        assert self.model.shape
        return self.model.shape

    @property
    def ranks(self) -> int:
        return (self.job.devices or 1) * self.job.nodes

    def _share(self, stage: int) -> int:
        return self.ranks if self.job.sharding.stage >= stage else 1

    def _among(self, stage: int) -> str:
        return f" / {self.ranks} GPUs" if self._share(stage) > 1 else ""

    @property
    def is_deepspeed(self) -> bool:
        return self.job.sharding.engine == "deepspeed"

    @property
    def loaded_bytes(self) -> int:
        return 4 if self.job.dtype == "fp32" else 2

    @property
    def _weight_bytes(self) -> int:
        """DeepSpeed casts the weights, where autocast leaves them as they were loaded."""
        return 2 if self.is_deepspeed and self.job.precision else self.loaded_bytes

    @property
    def _work_bytes(self) -> int:
        return 2 if self.job.precision or self.job.dtype != "fp32" else 4

    @cached_property
    def _adapted(self) -> dict[str, tuple[int, int]]:
        matrices, lora = self.shape.matrices, self.job.lora
        if lora is None:
            return {}
        names = {name.lower() for name in lora.targets or ("q", "v")}
        chosen = {m for key, words in _TARGETS.items() if names & set(words) for m in key.split()}
        return {m: size for m, size in matrices.items() if m in chosen or not chosen}

    @property
    def trainable(self) -> int:
        if (lora := self.job.lora) is None:
            return self.model.parameters
        adapters = lora.rank * sum(map(sum, self._adapted.values())) * self.shape.layers
        return adapters + lora.trains_embeddings * self.model.embedding_parameters

    @property
    def trained_bytes(self) -> int:
        """PEFT keeps adapters in fp32."""
        return 4 if self.job.lora and not self.is_deepspeed else self._weight_bytes

    @property
    def state_bytes(self) -> float:
        name, size = self.job.optimizer, 4 if self.is_deepspeed else self.trained_bytes
        moments = 0 if "sgd" in name or "adafactor" in name else 1 if "lion" in name else 2
        each = 0.5 if "4bit" in name else 1 if "8bit" in name or "bnb" in name else size
        master = 4 if self.is_deepspeed and self._weight_bytes == 2 else 0
        return moments * each + master

    @property
    def stored(self) -> tuple[float, str]:
        """The bytes of all the model's own weights, and the working."""
        size, bits, blocks = self._weight_bytes, self.job.bits, self.shape.block_parameters
        if not bits:
            return self.model.parameters * size, f"{amount(self.model.parameters)} x {size} B"
        packed, rest = bits / 8 + 0.04 * (bits == 4), self.model.embedding_parameters
        return (
            blocks * packed + rest * size,
            f"({amount(blocks)} x {packed:g} B + {amount(rest)} x {size} B)",
        )

    def gpu(self) -> Estimate:
        tensors = self.gpu_tensors()
        slack = tensors.total * ALLOCATOR_SLACK + CONTEXT
        working = f"{ALLOCATOR_SLACK:.0%} of the above + {gib(CONTEXT)}"
        return estimate_of(*tensors.terms, Term("allocator and CUDA", slack, working))

    def gpu_tensors(self) -> Estimate:
        sharding, trainable, size = self.job.sharding, self.trainable, self.trained_bytes
        stored, working = self.stored
        stored += trainable * size if self.job.lora else 0
        weights = Term(
            "weights",
            0 if sharding.offloads_weights else stored / self._share(3),
            working + self._among(3),
        )
        state = Term(
            "optimizer",
            0 if sharding.offloads_optimizer else trainable * self.state_bytes / self._share(1),
            f"{amount(trainable)} trained x {self.state_bytes:g} B{self._among(1)}",
        )
        is_offloaded = sharding.offloads_optimizer and sharding.stage >= 2
        gradients = Term(
            "gradients",
            0 if is_offloaded else trainable * size / self._share(2),
            f"{amount(trainable)} x {size} B{self._among(2)}",
        )
        # Gradients appear as activations are freed, unless they are kept from step to step.
        are_kept = self.job.accumulation > 1 or self.ranks > 1
        forward = (*self._activations(), *([gradients] if are_kept else []))
        # torch's default AdamW works on a copy of all the second moments at once.
        is_copied = self.job.optimizer in ("adam", "adamw", "adamw_torch") or self.is_deepspeed
        copy = (
            0
            if sharding.offloads_optimizer or not is_copied
            else trainable * (4 if self.is_deepspeed else size)
        )
        step = (gradients, Term("optimizer's step", copy / self._share(1), "a copy of one state"))
        peak = max(forward, step, key=lambda terms: sum(term.bytes for term in terms))
        return estimate_of(weights, state, *peak, self._traffic())

    def _traffic(self) -> Term:
        sharding, size = self.job.sharding, self._work_bytes
        if self.is_deepspeed and sharding.stage:
            live = min(_LIVE_WEIGHTS, self.model.parameters) if sharding.stage == 3 else 0
            return Term(
                "buffers",
                (min(_BUCKET, self.trainable) + live) * size,
                "DeepSpeed's default buckets",
            )
        if sharding.engine == "fsdp" and sharding.stage == 3:
            layer = self.stored[0] / self.shape.layers * size / self._weight_bytes
            gathered = (2 if self.job.lora else 3) * layer + self.model.embedding_parameters * size
            return Term("buffers", gathered, "the layers in use and the embeddings, gathered")
        buckets = (
            self.trainable * self.trained_bytes if self.ranks > 1 and not sharding.stage else 0
        )
        return Term("buffers", buckets, "DDP's copy of the gradients")

    def _activations(self) -> list[Term]:
        job, shape = self.job, self.shape
        tokens = (job.batch or 1) * (job.length or 1) // job.sequence_parallel
        layer, rows = self._layer_bytes(), f"{job.batch} x {tokens // (job.batch or 1)} tokens"
        # The logits, their fp32 copy, its softmax, and a gradient.
        logit = (
            0
            if self.model.task != "tokens"
            else 1
            if job.fused_loss
            else 14
            if self._work_bytes == 2
            else 12
        )
        vocabulary = self.model.vocabulary or 0
        logits = Term("logits", tokens * vocabulary * logit, f"{rows} x {vocabulary} x {logit} B")
        if not job.checkpointing:
            working = f"{rows} x {shape.layers} layers x {layer / 1024:.0f} KiB"
            is_cast = (
                self._weight_bytes > self._work_bytes and not job.bits and not job.sharding.engine
            )
            cast = Term("autocast's weights", is_cast * 2 * self.model.parameters, "a 16-bit copy")
            return [Term("activations", tokens * shape.layers * layer, working), logits, cast]
        edge = shape.hidden * self._weight_bytes
        kept = Term(
            "checkpoints",
            tokens * shape.layers * edge,
            f"{rows} x {shape.layers} layers x {edge / 1024:.0f} KiB",
        )
        again = Term(
            "one layer, again",
            tokens * layer * 1.5,
            f"{rows} x {layer / 1024:.0f} KiB, and half for its gradients",
        )
        return [kept, max(logits, again, key=lambda term: term.bytes)]

    def _layer_bytes(self) -> float:
        """What autograd keeps of one token in one layer."""
        shape, size, family = self.shape, self._work_bytes, self.model.family
        hidden, inner = shape.hidden, shape.heads * shape.head_size
        width = shape.width * shape.active_experts
        attentions = 1 + shape.cross_layers / shape.layers
        is_full = self.job.lora is None
        # RMSNorm keeps its input in fp32, and the normalised one too if its weight is trained.
        norm = hidden * (
            4 + is_full * self._weight_bytes if family.norm == "rms" else self._weight_bytes
        )
        attention = 4 * inner * size
        if self.job.attention == "eager":
            score = 4 + (size if size == 2 else 0) + (1 + size) * self.model.attention_dropout
            attention += shape.heads * (self.job.length or 1) * score
        forward = width * size * (3 if shape.gated else 4 if family.gelu == "new" else 1)
        masks = 2 * hidden * self.model.attention_dropout
        if is_full:
            inputs = ((attentions + 1) * hidden + width) * size
        else:  # Each adapter keeps its own copy of its input, and dropout's mask.
            each = size if self.job.precision else 4
            inputs = sum(inputs * (each + 1) for inputs, _ in self._adapted.values())
        return (attentions + 1) * norm + attentions * attention + forward + masks + inputs
