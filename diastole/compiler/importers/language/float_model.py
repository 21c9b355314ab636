"""A decoder in float32, with the weights of every family in one form.

A layer normalization is an RMS normalization of a centred stream. So all that is added to GPT-2's
stream is centred beforehand, and each normalization's bias moves into the matrices after it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

from diastole.compiler.importers.language.architecture import Architecture
from diastole.compiler.importers.language.files import ModelFiles, Reals

Tokens = npt.NDArray[np.int32]


@dataclass(frozen=True)
class Dense:
    weights: Reals
    """`[outputs, inputs]`."""
    bias: Reals

    def __call__(self, x: Reals) -> Reals:
        products = x.reshape(-1, x.shape[-1]) @ self.weights.T
        return products.reshape(*x.shape[:-1], -1) + self.bias

    def centred(self) -> "Dense":
        return Dense(self.weights - self.weights.mean(0), self.bias - self.bias.mean())

    def after(self, offset: Reals) -> "Dense":
        """The layer that adds `offset` to its inputs first."""
        return Dense(self.weights, self(offset))


@dataclass(frozen=True)
class Block:
    attention_gain: Reals
    mlp_gain: Reals
    matrices: dict[str, Dense]
    """query, key, value, mix, gate, down and, in a gated MLP, up."""


@dataclass(frozen=True)
class Trace:
    """A block and what it computed, each `[windows, tokens, channels]`."""

    block: Block
    inputs: dict[str, Reals]
    outputs: dict[str, Reals]
    """Both by matrix."""
    stream: Reals


def gate_share(activation: str, x: Reals) -> Reals:
    """The activation of `x`, over `x`."""
    if activation == "gelu":
        from scipy.special import ndtr

        return np.asarray(ndtr(x))
    inner = x / 2 if activation == "silu" else math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return np.asarray((1 + np.tanh(inner)) / 2)


class FloatModel:
    def __init__(self, architecture: Architecture, files: ModelFiles) -> None:
        self.architecture, self._files = architecture, files
        self._is_gpt2 = architecture.family == "gpt2"

    def embedding(self) -> Reals:
        table = self._table("wte" if self._is_gpt2 else "embed_tokens")
        return table - table.mean(1, keepdims=True) if self._is_gpt2 else table

    def learned_positions(self) -> Reals:
        sizes = self.architecture
        table = self._files.tensor("wpe.weight", sizes.positions, sizes.width)
        return np.asarray(table - table.mean(1, keepdims=True))

    def embedded(self, tokens: Tokens) -> Reals:
        stream = self.embedding()[tokens]
        return stream + self.learned_positions()[: tokens.shape[1]] if self._is_gpt2 else stream

    @cached_property
    def final_gain(self) -> Reals:
        return self._vector("ln_f.weight" if self._is_gpt2 else "norm.weight")

    def head(self) -> Dense:
        """Its logits are centred, which changes no probability and leaves less to round."""
        embedding = "wte" if self._is_gpt2 else "embed_tokens"
        table = self._table(embedding if self.architecture.tied else "lm_head")
        head = Dense(table, np.zeros(len(table), np.float32)).centred()
        return head.after(self._vector("ln_f.bias")) if self._is_gpt2 else head

    def logits(self, tokens: Tokens) -> Reals:
        stream = self.embedded(tokens)
        for trace in self.traces(stream):
            stream = trace.stream
        return self.head()(self.normalized(stream, self.final_gain))

    def traces(self, stream: Reals) -> Iterator[Trace]:
        """Run the blocks on embedded windows. Only one block's weights are in memory at a time."""
        for number in range(self.architecture.layers):
            block = self._gpt2_block(number) if self._is_gpt2 else self._llama_block(number)
            trace = self._run(block, stream)
            stream = trace.stream
            yield trace

    def normalized(self, x: Reals, gain: Reals) -> Reals:
        squares = np.mean(x * x, -1, keepdims=True)
        return np.asarray(x / np.sqrt(squares + self.architecture.epsilon) * gain)

    def by_head(self, x: Reals, positions: npt.ArrayLike | None = None) -> Reals:
        """`[windows, cache heads, sharers, tokens, channels]`, turned by RoPE to `positions`."""
        sizes = self.architecture
        x = x.reshape(*x.shape[:2], sizes.cache_heads, -1, sizes.head_width)
        x = x.transpose(0, 2, 3, 1, 4)
        if positions is None or not sizes.frequencies:
            return x
        angles = sizes.angles(positions)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        first, second = np.split(x, 2, -1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def _run(self, block: Block, stream: Reals) -> Trace:
        inputs, outputs = {}, {}

        def apply(name: str, x: Reals) -> Reals:
            inputs[name], outputs[name] = x, block.matrices[name](x)
            return outputs[name]

        x = self.normalized(stream, block.attention_gain)
        attended = self._attention(apply("query", x), apply("key", x), apply("value", x))
        stream = stream + apply("mix", attended)
        x = self.normalized(stream, block.mlp_gain)
        gate = apply("gate", x)
        hidden = gate * gate_share(self.architecture.activation, gate)
        if self.architecture.gated:
            hidden *= apply("up", x)
        return Trace(block, inputs, outputs, stream + apply("down", hidden))

    def _attention(self, queries: Reals, keys: Reals, values: Reals) -> Reals:
        sizes, places = self.architecture, np.arange(queries.shape[1])
        scores = self.by_head(queries, places) @ self.by_head(keys, places).swapaxes(-1, -2)
        scores /= math.sqrt(sizes.head_width)
        age = places[:, None] - places
        scores[..., (age < 0) | (age >= (sizes.window or len(places)))] = -np.inf
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = powers @ self.by_head(values) / powers.sum(-1, keepdims=True)
        return np.asarray(mixed.transpose(0, 3, 1, 2, 4).reshape(queries.shape))

    def _llama_block(self, number: int) -> Block:
        sizes, prefix = self.architecture, f"layers.{number}"
        width, hidden = sizes.width, sizes.hidden_width
        queries, keys = sizes.heads * sizes.head_width, sizes.cache_heads * sizes.head_width

        def dense(role: str, name: str, outputs: int, inputs: int) -> Dense:
            weights = self._files.tensor(f"{prefix}.{name}.weight", outputs, inputs)
            if role in sizes.biased:
                return Dense(weights, self._files.tensor(f"{prefix}.{name}.bias", outputs))
            return Dense(weights, np.zeros(outputs, np.float32))

        stored = {
            "query": ("self_attn.q_proj", queries, width),
            "key": ("self_attn.k_proj", keys, width),
            "value": ("self_attn.v_proj", keys, width),
            "mix": ("self_attn.o_proj", width, queries),
            "gate": ("mlp.gate_proj", hidden, width),
            "up": ("mlp.up_proj", hidden, width),
            "down": ("mlp.down_proj", width, hidden),
        }
        return Block(
            self._vector(f"{prefix}.input_layernorm.weight"),
            self._vector(f"{prefix}.post_attention_layernorm.weight"),
            {role: dense(role, *where) for role, where in stored.items()},
        )

    def _gpt2_block(self, number: int) -> Block:
        width, hidden = self.architecture.width, self.architecture.hidden_width
        prefix = f"h.{number}"

        def dense(name: str, outputs: int, inputs: int) -> Dense:
            weights = self._files.tensor(f"{prefix}.{name}.weight", inputs, outputs)
            return Dense(weights.T, self._files.tensor(f"{prefix}.{name}.bias", outputs))

        joined = dense("attn.c_attn", 3 * width, width).after(self._vector(f"{prefix}.ln_1.bias"))
        thirds = map(Dense, np.split(joined.weights, 3), np.split(joined.bias, 3))
        matrices = {
            **dict(zip(("query", "key", "value"), thirds, strict=True)),
            "mix": dense("attn.c_proj", width, width).centred(),
            "gate": dense("mlp.c_fc", hidden, width).after(self._vector(f"{prefix}.ln_2.bias")),
            "down": dense("mlp.c_proj", width, hidden).centred(),
        }
        gains = self._vector(f"{prefix}.ln_1.weight"), self._vector(f"{prefix}.ln_2.weight")
        return Block(*gains, matrices)

    def _table(self, name: str) -> Reals:
        sizes = self.architecture
        return self._files.tensor(f"{name}.weight", sizes.vocabulary, sizes.width)

    def _vector(self, name: str) -> Reals:
        return self._files.tensor(name, self.architecture.width)
