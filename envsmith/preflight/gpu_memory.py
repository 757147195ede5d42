"""What a training job keeps in each GPU's memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from envsmith.preflight.estimates import GIB, Estimate, Term, count_text, estimate_of, gib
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
    """The memory arithmetic of a job whose batch, length, devices and dtype are all known."""

    job: Job
    model: Model

    @property
    def shape(self) -> Shape:
        assert self.model.shape
        return self.model.shape

    @property
    def ranks(self) -> int:
        return (self.job.devices or 1) * self.job.nodes

    def _shards(self, from_stage: int) -> int:
        return self.ranks if self.job.sharding.stage >= from_stage else 1

    def _sharded(self, name: str, size: float, working: str, from_stage: int) -> Term:
        shards = self._shards(from_stage)
        return Term(name, size / shards, f"{working} / {shards} GPUs" if shards > 1 else working)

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
        return adapters + (self.model.embedding_parameters if lora.trains_embeddings else 0)

    @property
    def trained_bytes(self) -> int:
        """PEFT keeps adapters in fp32."""
        return 4 if self.job.lora and not self.is_deepspeed else self._weight_bytes

    @property
    def state_bytes(self) -> float:
        name, size = self.job.optimizer, 4 if self.is_deepspeed else self.trained_bytes
        moments = 1 if "lion" in name else 2
        if "sgd" in name or "adafactor" in name:
            moments = 0
        each: float = 1 if "8bit" in name or "bnb" in name else size
        if "4bit" in name:
            each = 0.5
        master = 4 if self.is_deepspeed and self._weight_bytes == 2 else 0
        return moments * each + master

    @property
    def _stored_parts(self) -> list[tuple[int, float]]:
        """The model's own weights, as counts of parameters and the bytes that each takes."""
        if not (bits := self.job.bits):
            return [(self.model.parameters, self._weight_bytes)]
        packed = bits / 8 + (0.04 if bits == 4 else 0)  # 4-bit blocks have their scales too.
        embeddings = self.model.embedding_parameters, self._weight_bytes
        return [(self.shape.block_parameters, packed), embeddings]

    @property
    def stored_bytes(self) -> float:
        return sum(count * size for count, size in self._stored_parts)

    @property
    def stored_formula(self) -> str:
        formula = " + ".join(
            f"{count_text(count)} x {size:g} B" for count, size in self._stored_parts
        )
        return f"({formula})" if self.job.bits else formula

    def gpu(self) -> Estimate:
        tensors = self.gpu_tensors()
        slack = tensors.total * ALLOCATOR_SLACK + CONTEXT
        working = f"{ALLOCATOR_SLACK:.0%} of the above + {gib(CONTEXT)}"
        return estimate_of(*tensors.terms, Term("allocator and CUDA", slack, working))

    def gpu_tensors(self) -> Estimate:
        sharding, trainable, size = self.job.sharding, self.trainable, self.trained_bytes
        stored = self.stored_bytes + (trainable * size if self.job.lora else 0)
        kept = []
        if not sharding.offloads_weights:
            kept.append(self._sharded("weights", stored, self.stored_formula, from_stage=3))
        working = f"{count_text(trainable)} x {size} B"
        gradients = self._sharded("gradients", trainable * size, working, from_stage=2)
        if sharding.offloads_optimizer and sharding.stage >= 2:
            gradients = replace(gradients, bytes=0)
        forward, step = self._activations(), [gradients]
        # Gradients appear as activations are freed, unless they are kept from step to step.
        if self.job.accumulation > 1 or self.ranks > 1:
            forward.append(gradients)
        if not sharding.offloads_optimizer:
            working = f"{count_text(trainable)} trained x {self.state_bytes:g} B"
            kept.append(self._sharded("optimizer", trainable * self.state_bytes, working, 1))
            # torch's default AdamW works on a copy of all the second moments at once.
            if self.job.optimizer in ("adam", "adamw", "adamw_torch") or self.is_deepspeed:
                copy = trainable * (4 if self.is_deepspeed else size) / self._shards(1)
                step.append(Term("optimizer's step", copy, "a copy of one state"))
        peak = max(forward, step, key=lambda terms: sum(term.bytes for term in terms))
        return estimate_of(*kept, *peak, self._communication_buffers())

    def _communication_buffers(self) -> Term:
        sharding, size = self.job.sharding, self._work_bytes
        if self.is_deepspeed and sharding.stage:
            live = min(_LIVE_WEIGHTS, self.model.parameters) if sharding.stage == 3 else 0
            buckets = (min(_BUCKET, self.trainable) + live) * size
            return Term("buffers", buckets, "DeepSpeed's default buckets")
        if sharding.engine == "fsdp" and sharding.stage == 3:
            layer = self.stored_bytes / self.shape.layers * size / self._weight_bytes
            gathered = (2 if self.job.lora else 3) * layer + self.model.embedding_parameters * size
            return Term("buffers", gathered, "the layers in use and the embeddings, gathered")
        is_ddp = self.ranks > 1 and not sharding.stage
        buckets = self.trainable * self.trained_bytes if is_ddp else 0
        return Term("buffers", buckets, "DDP's copy of the gradients")

    @property
    def _logit_bytes(self) -> int:
        """The logit, its fp32 copy, its softmax and a gradient, unless the loss is fused."""
        if self.model.task != "tokens":
            return 0
        if self.job.fused_loss:
            return 1
        return 14 if self._work_bytes == 2 else 12

    def _activations(self) -> list[Term]:
        job, shape = self.job, self.shape
        tokens = (job.batch or 1) * (job.length or 1) // job.sequence_parallel
        layer, rows = self._layer_bytes(), f"{job.batch} x {tokens // (job.batch or 1)} tokens"
        vocabulary, logit = self.model.vocabulary or 0, self._logit_bytes
        logits = Term("logits", tokens * vocabulary * logit, f"{rows} x {vocabulary} x {logit} B")
        # With checkpointing, only each layer's input is kept.
        each = shape.hidden * self._weight_bytes if job.checkpointing else layer
        kept = tokens * shape.layers * each
        working = f"{rows} x {shape.layers} layers x {each / 1024:.0f} KiB"
        if job.checkpointing:
            once_more = f"{rows} x {layer / 1024:.0f} KiB, and half for its gradients"
            again = Term("one layer, again", tokens * layer * 1.5, once_more)
            return [Term("checkpoints", kept, working), max(logits, again, key=lambda t: t.bytes)]
        terms = [Term("activations", kept, working), logits]
        if self._weight_bytes > self._work_bytes and not job.bits and not job.sharding.engine:
            terms.append(Term("autocast's weights", 2 * self.model.parameters, "a 16-bit copy"))
        return terms

    def _layer_bytes(self) -> float:
        """What autograd keeps of one token in one layer."""
        shape, size, family = self.shape, self._work_bytes, self.model.family
        hidden, inner = shape.hidden, shape.heads * shape.head_size
        width = shape.width * shape.active_experts
        attentions = 1 + shape.cross_layers / shape.layers
        is_full, has_dropout = self.job.lora is None, self.model.attention_dropout
        # RMSNorm keeps its input in fp32, and the normalised one too if its weight is trained.
        norm = hidden * self._weight_bytes
        if family.norm == "rms":
            norm = hidden * 4 + (norm if is_full else 0)
        attention = 4 * inner * size
        if self.job.attention == "eager":
            score = 4 + (size if size == 2 else 0) + (1 + size if has_dropout else 0)
            attention += shape.heads * (self.job.length or 1) * score
        gelu_tensors = 4 if family.gelu == "new" else 1
        forward = width * size * (3 if shape.gated else gelu_tensors)
        masks = 2 * hidden if has_dropout else 0
        if is_full:
            inputs = ((attentions + 1) * hidden + width) * size
        else:  # Each adapter keeps its own copy of its input, and dropout's mask.
            each = size if self.job.precision else 4
            inputs = sum(inputs * (each + 1) for inputs, _ in self._adapted.values())
        return (attentions + 1) * norm + attentions * attention + forward + masks + inputs
