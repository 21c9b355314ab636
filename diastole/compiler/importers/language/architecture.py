"""The sizes and choices of a decoder, from its config.json."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa.errors import UserError

FAMILIES = ("llama", "mistral", "qwen2", "gpt2")
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_MOST_LAYERS = 256
_LARGEST_SIZE = 1 << 24
_THROUGH_ONNX = (
    "Export the model to ONNX with its cache, as `optimum-cli export onnx` does, and pass that "
    "file with --state 'present.*=past_key_values.*'."
)


@dataclass(frozen=True)
class Architecture:
    family: str
    layers: int
    width: int
    hidden_width: int
    """Inside the MLP."""
    heads: int
    cache_heads: int
    """Heads of keys and values. Each serves `heads / cache_heads` heads of queries."""
    head_width: int
    vocabulary: int
    positions: int
    activation: str
    epsilon: float
    tied: bool
    """Whether the output layer's weights are the embedding."""
    biased: frozenset[str]
    """The matrices that have a bias."""
    frequencies: tuple[float, ...] = ()
    """RoPE's radians a token for each pair of channels. Without them, positions are learned."""
    window: int | None = None
    """How many tokens a query sees, if not all before it."""

    @property
    def gated(self) -> bool:
        return self.family != "gpt2"

    def angles(self, positions: npt.ArrayLike) -> npt.NDArray[np.float64]:
        return np.multiply.outer(np.asarray(positions, np.float64), self.frequencies)


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    family = config.get("model_type")
    if family not in FAMILIES:
        raise UserError(
            f"the architecture {family!r} is not one of {', '.join(FAMILIES)}. {_THROUGH_ONNX}"
        )
    for kind in config.get("architectures") or ():
        if "For" in str(kind) and not str(kind).endswith("ForCausalLM"):
            raise UserError(f"a {kind} does not generate text. Export the model to ONNX.")
    found = _gpt2(config) if family == "gpt2" else _llama(config)
    if found.heads % found.cache_heads:
        raise UserError(f"{found.cache_heads} heads of keys do not divide {found.heads} heads.")
    return found


def _gpt2(config: Mapping[str, Any]) -> Architecture:
    usual = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    for key, value in usual.items():
        if config.get(key, value) != value:
            raise _unsupported(key, config[key])
    width, heads = _size(config, "n_embd", 768), _size(config, "n_head", 12)
    if width % heads:
        raise UserError(f"n_head = {heads} does not divide n_embd = {width}.")
    return Architecture(
        family="gpt2",
        layers=_size(config, "n_layer", 12, _MOST_LAYERS),
        width=width,
        hidden_width=_size(config, "n_inner", 4 * width),
        heads=heads,
        cache_heads=heads,
        head_width=width // heads,
        vocabulary=_size(config, "vocab_size", 50257),
        positions=_size(config, "n_positions", 1024),
        activation=_activation(config, "activation_function", "gelu_new"),
        epsilon=_real(config, "layer_norm_epsilon", 1e-5),
        tied=bool(config.get("tie_word_embeddings", True)),
        biased=frozenset(("query", "key", "value", "mix", "gate", "down", "head")),
    )


def _llama(config: Mapping[str, Any]) -> Architecture:
    family = config["model_type"]
    width, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    head_width = _size(config, "head_dim", width // heads)
    if head_width % 2:
        raise UserError(f"RoPE turns pairs of channels, but a head has {head_width}.")
    biased = ["query", "key", "value"] if family == "qwen2" else []
    if family == "llama":
        biased += ["query", "key", "value", "mix"] if config.get("attention_bias") else []
        biased += ["gate", "up", "down"] if config.get("mlp_bias") else []
    if family == "qwen2" and config.get("use_sliding_window"):
        raise _unsupported("use_sliding_window", True)
    slides = family == "mistral" and config.get("sliding_window", 4096) is not None
    return Architecture(
        family=family,
        layers=_size(config, "num_hidden_layers", most=_MOST_LAYERS),
        width=width,
        hidden_width=_size(config, "intermediate_size"),
        heads=heads,
        cache_heads=_size(config, "num_key_value_heads", heads),
        head_width=head_width,
        vocabulary=_size(config, "vocab_size"),
        positions=_size(config, "max_position_embeddings", 2048),
        activation=_activation(config, "hidden_act", "silu"),
        epsilon=_real(config, "rms_norm_eps", 1e-6),
        tied=bool(config.get("tie_word_embeddings", False)),
        biased=frozenset(biased),
        frequencies=_frequencies(config, head_width),
        window=_size(config, "sliding_window", 4096) if slides else None,
    )


def _frequencies(config: Mapping[str, Any], head_width: int) -> tuple[float, ...]:
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if not isinstance(scaling, Mapping):
        raise _unsupported("rope_scaling", scaling)
    rope = {**config, **scaling}
    if rope.get("partial_rotary_factor") not in (None, 1):
        raise _unsupported("partial_rotary_factor", rope["partial_rotary_factor"])
    plain = _real(rope, "rope_theta", 10000) ** (-np.arange(0, head_width, 2) / head_width)
    match scaling.get("rope_type", scaling.get("type", "default")):
        case "default":
            scaled = plain
        case "linear":
            scaled = plain / _real(rope, "factor")
        case "llama3":
            turns = plain * _real(rope, "original_max_position_embeddings") / (2 * math.pi)
            ends = _real(rope, "low_freq_factor"), _real(rope, "high_freq_factor")
            scaled = plain * np.interp(turns, ends, (1 / _real(rope, "factor"), 1))
        case other:
            raise _unsupported("rope_type", other)
    return tuple(scaled.tolist())


def _activation(config: Mapping[str, Any], key: str, default: str) -> str:
    name = str(config.get(key, default))
    if name not in _ACTIVATIONS:
        raise _unsupported(key, name)
    return _ACTIVATIONS[name]


def _size(
    config: Mapping[str, Any], key: str, default: int | None = None, most: int = _LARGEST_SIZE
) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not 1 <= value <= most:
        raise UserError(f"{key} must be a whole number from 1 to {most:,}, not {value!r}.")
    return value


def _real(config: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UserError(f"{key} must be a positive number, not {value!r}.")
    return float(value)


def _unsupported(key: str, value: object) -> UserError:
    return UserError(f"{key} = {value!r} is not supported. {_THROUGH_ONNX}")
