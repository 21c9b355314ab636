"""A float decoder's integers, from its weights and from what it computes on some text."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.compiler.importers.floating.precision import Precision
from diastole.compiler.importers.floating.weight_rounding import round_weights
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.files import Reals
from diastole.compiler.importers.language.float_model import Dense, FloatModel, Tokens, Trace

_INT16_STEPS = 1 << 14
"""The steps that the largest value seen gets: half of int16."""
_HIDDEN_STEPS = 1 << 24
_STREAM_STEPS = 1 << 28
_INT8_STEPS = 112
_MOST_MOMENTS = 8192
"""A matrix with more inputs is rounded without error feedback, for its memory."""
_TINY = 1e-12


@dataclass
class Quantized:
    integers: dict[str, npt.NDArray[Any]] = field(default_factory=dict)
    logit_step: float = 1.0


def quantize(model: FloatModel, windows: Tokens, precision: Precision, context: int) -> Quantized:
    """`windows` is `[count, tokens]` of calibration text."""
    return _Quantizer(model, precision, context).run(windows)


def _peak(x: Reals) -> float:
    return max(float(x.max()), -float(x.min()), _TINY)


def _moments(x: Reals) -> Reals | None:
    """Tokens count alike, or the huge activations of each window's first would be all that does."""
    if x.shape[-1] > _MOST_MOMENTS:
        return None
    rows = x.reshape(-1, x.shape[-1])
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY)
    return np.asarray(rows.T @ rows)


def _floored(reach: Reals) -> Reals:
    """A channel that the calibration barely moved gets some room all the same."""
    return np.maximum(reach, _peak(reach) / 64)


class _Quantizer:
    def __init__(self, model: FloatModel, precision: Precision, context: int) -> None:
        self._model, self._sizes = model, model.architecture
        self._precision, self._context = precision, context
        self._is_wide = precision.activations == "int16"
        self._operand_steps = _INT16_STEPS if self._is_wide else _INT8_STEPS
        self._integers: dict[str, npt.NDArray[Any]] = {}
        self._into_stream: list[tuple[str, Reals, Reals]] = []
        """The name, steps and bias of what is added to the stream, whose own step comes last."""

    def run(self, windows: Tokens) -> Quantized:
        model = self._model
        stream = model.embedded(windows)
        largest = max(_peak(stream), self._table("embedding", model.embedding(), np.int8))
        if not self._sizes.frequencies:
            self._table("positions", model.learned_positions()[: self._context], np.int16)
        for number, trace in enumerate(model.traces(stream)):
            self._attention(f"layer{number}", trace)
            self._mlp(f"layer{number}", trace)
            stream = trace.stream
            largest = max(largest, _peak(stream), _peak(stream - trace.outputs["down"]))
        logit_step = self._head(model.normalized(stream, model.final_gain))
        root = math.sqrt(self._sizes.epsilon)
        coarsest = max(_peak(steps) for _, steps, _ in self._into_stream)
        step = max(max(largest, root) / _STREAM_STEPS, coarsest / _INT16_STEPS)
        self._integers["root_epsilon"] = np.asarray(max(round(root / step), 1))
        for name, steps, bias in self._into_stream:
            self._rescaling(name, steps, bias, step)
        return Quantized(self._stacked(), logit_step)

    def _stacked(self) -> dict[str, npt.NDArray[Any]]:
        """Each `layerN/NAME` becomes row N of `NAME`."""
        integers = self._integers
        for name in [key.removeprefix("layer0/") for key in integers if key.startswith("layer0/")]:
            rows = [integers.pop(f"layer{number}/{name}") for number in range(self._sizes.layers)]
            integers[name] = np.stack(rows)
        return integers

    def _table(self, name: str, table: Reals, dtype: type[np.signedinteger[Any]]) -> float:
        """Rows with a scale each. Gives the largest value."""
        steps = np.maximum(np.abs(table).max(1), _TINY) / np.iinfo(dtype).max
        self._integers[f"{name}/table"] = np.rint(table / steps[:, None]).astype(dtype)
        self._into_stream.append((name, steps, np.zeros(1)))
        return _peak(table)

    def _attention(self, layer: str, trace: Trace) -> None:
        sizes = self._sizes
        inputs, sums = self._matrices(layer, trace, ("query", "key", "value"))
        self._normalization(f"{layer}/attention_norm", trace.block.attention_gain, inputs)
        steps = {role: _peak(trace.outputs[role]) / _INT16_STEPS for role in ("query", "key")}
        value_steps = _floored(np.abs(trace.outputs["value"]).max((0, 1))) / _INT8_STEPS
        for role in sums:
            bias = trace.block.matrices[role].bias
            self._rescaling(f"{layer}/{role}", sums[role], bias, steps.get(role, value_steps))

        # Keys lose their middle, which moves all of a query's scores alike. Queries take on the
        # keys' steps, so that every channel of the cache can have its own.
        keys = self._at_any_position(trace.outputs["key"])
        low, high = keys.min((0, 2, 3)), keys.max((0, 2, 3))
        key_steps = _floored((high - low) / 2) / _INT8_STEPS
        middle = np.rint((low + high) / 2 / steps["key"])
        self._integers[f"{layer}/keys/middle"] = middle.astype(np.int16)
        self._factors(f"{layer}/keys", steps["key"] / key_steps)
        queries = self._at_any_position(trace.outputs["query"]) * key_steps[:, None, None]
        query_steps = np.maximum(np.abs(queries).max((0, 3, 4)), _TINY) / self._operand_steps
        factors = steps["query"] * key_steps[:, None] / query_steps[..., None]
        self._factors(f"{layer}/queries", factors)
        octaves = query_steps / math.sqrt(sizes.head_width) / math.log(2)
        self._factors(f"{layer}/scores", octaves * 2**formats.SCORE_BITS)

        inputs, sums = self._matrices(layer, trace, ("mix",))
        means = value_steps.reshape(sizes.cache_heads, 1, -1) / 2**formats.ATTENDED_BITS
        self._factors(f"{layer}/attended", means / inputs.reshape(factors.shape))
        self._into_stream.append((f"{layer}/mix", sums["mix"], trace.block.matrices["mix"].bias))

    def _at_any_position(self, x: Reals) -> Reals:
        """By head, as they were and at other places in the context, since RoPE turns them."""
        spread = np.linspace(0, self._context - 1, x.shape[1])
        places = (np.arange(x.shape[1]), spread[::-1])
        return np.concatenate([self._model.by_head(x, each) for each in places])

    def _mlp(self, layer: str, trace: Trace) -> None:
        roles = ("gate", "up") if self._sizes.gated else ("gate",)
        inputs, sums = self._matrices(layer, trace, roles)
        self._normalization(f"{layer}/mlp_norm", trace.block.mlp_gain, inputs)
        steps = {role: _peak(trace.outputs[role]) / _INT16_STEPS for role in roles}
        for role in roles:
            bias = trace.block.matrices[role].bias
            self._rescaling(f"{layer}/{role}", sums[role], bias, steps[role])
        places = 2**15 if self._is_wide else 2**7
        self._factors(f"{layer}/place", np.asarray(steps["gate"] / formats.GATE_REACH * places))
        # The product's step is a power of two times the steps of its factors, so a shift gives it.
        finest = math.prod(steps.values()) / (1 if self._sizes.gated else 2**formats.UNIT_BITS)
        most = _HIDDEN_STEPS if self._is_wide else _INT16_STEPS
        shift = max(math.ceil(math.log2(_peak(trace.inputs["down"]) / most / finest)), 1)
        self._integers[f"{layer}/hidden/shift"] = np.asarray(shift)
        down, moments = trace.block.matrices["down"], _moments(trace.inputs["down"])
        weight_steps = self._weights(f"{layer}/down", down.weights, moments)
        self._into_stream.append((f"{layer}/down", weight_steps * finest * 2**shift, down.bias))

    def _head(self, x: Reals) -> float:
        head = self._model.head()
        inputs = self._input_steps(x, [head])
        self._normalization("final_norm", self._model.final_gain, inputs)
        logit_step = _peak(head(x[0])) / (_INT16_STEPS / 2)
        steps = self._weights("head", head.weights * inputs, _moments(x / inputs))
        self._rescaling("head", steps, head.bias, logit_step)
        return logit_step

    def _normalization(self, name: str, gain: Reals, result_steps: Reals) -> None:
        width = self._sizes.width
        unit = math.sqrt(width / 2 ** formats.square_shift(width)) / 2**formats.NORMALIZED_BITS
        self._factors(name, gain * unit / result_steps)

    def _matrices(
        self, layer: str, trace: Trace, roles: tuple[str, ...]
    ) -> tuple[Reals, dict[str, Reals]]:
        """Round matrices that have one input. Gives the steps of that, and of each one's sums."""
        x, matrices = trace.inputs[roles[0]], trace.block.matrices
        steps = self._input_steps(x, [matrices[role] for role in roles])
        moments = _moments(x / steps)
        return steps, {
            role: self._weights(f"{layer}/{role}", matrices[role].weights * steps, moments)
            for role in roles
        }

    def _input_steps(self, x: Reals, readers: list[Dense]) -> Reals:
        """By channel. In int8, the weights take on half of an outlier, as in SmoothQuant."""
        reach = _floored(np.abs(x).max((0, 1)))
        shares = np.ones_like(reach)
        if not self._is_wide:
            weights = np.max([np.abs(dense.weights).max(0) for dense in readers], 0)
            shares = np.sqrt(reach / _floored(weights))
        return shares * (_peak(reach / shares) / self._operand_steps)

    def _weights(self, name: str, weights: Reals, moments: Reals | None) -> Reals:
        """Gives the step of each output's weights."""
        group = formats.group_size(self._precision, name, weights.shape[1])
        integers, scales = round_weights(weights, 4 if group else 8, group, moments)
        self._integers[f"{name}/weights"] = np.ascontiguousarray(integers.T)
        if not group:
            return scales[:, 0].astype(np.float64)
        units = np.abs(scales).max(1).astype(np.float64) / 127
        self._integers[f"{name}/group_scales"] = np.rint(scales.T / units).astype(np.int8)
        return np.asarray(units * 2**formats.GROUP_SHIFT)

    def _rescaling(self, name: str, steps: Reals, bias: Reals, result_step: Reals | float) -> None:
        self._factors(name, steps / result_step)
        self._integers[f"{name}/bias"] = np.rint(bias / result_step).astype(np.int32)

    def _factors(self, name: str, factors: Reals) -> None:
        # Only a result that was always zero asks for a factor beyond int16.
        factors = np.clip(factors, -32767, 32767)
        shift = min(math.floor(math.log2(32767 / max(np.abs(factors).max(), 1e-30))), 62)
        scaled = np.asarray(factors, np.float64) * 2.0**shift
        self._integers[f"{name}/multiplier"] = np.rint(scaled).astype(np.int16)
        self._integers[f"{name}/shift"] = np.asarray(shift)
