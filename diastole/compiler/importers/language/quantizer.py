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
_CACHE_STEPS = 112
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


def _cache_steps(reach: Reals) -> Reals:
    return np.maximum(reach, _peak(reach) / 64) / _CACHE_STEPS


class _Quantizer:
    def __init__(self, model: FloatModel, precision: Precision, context: int) -> None:
        self._model, self._sizes = model, model.architecture
        self._precision, self._context = precision, context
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
        sizes, x = self._sizes, trace.inputs["query"]
        step = self._normalization(f"{layer}/attention_norm", trace.block.attention_gain, x)
        sums = self._matrices(layer, trace, ("query", "key", "value"), step)
        steps = {role: _peak(trace.outputs[role]) / _INT16_STEPS for role in ("query", "key")}
        value_steps = _cache_steps(np.abs(trace.outputs["value"]).max((0, 1)))
        for role, result_step in {**steps, "value": value_steps}.items():
            bias = trace.block.matrices[role].bias
            self._rescaling(f"{layer}/{role}", sums[role], bias, result_step)

        # Keys lose their middle, which moves all of a query's scores alike. Queries take on the
        # keys' steps, so that every channel of the cache can have its own.
        keys = self._at_any_position(trace.outputs["key"])
        low, high = keys.min((0, 2, 3)), keys.max((0, 2, 3))
        key_steps = _cache_steps((high - low) / 2)
        middle = np.rint((low + high) / 2 / steps["key"])
        self._integers[f"{layer}/keys/middle"] = middle.astype(np.int16)
        self._factors(f"{layer}/keys", steps["key"] / key_steps)
        queries = self._at_any_position(trace.outputs["query"]) * key_steps[:, None, None]
        query_step = _peak(queries) / _INT16_STEPS
        self._factors(f"{layer}/queries", steps["query"] * key_steps / query_step)
        octaves = query_step / math.sqrt(sizes.head_width) / math.log(2)
        self._factors(f"{layer}/scores", np.asarray(octaves * 2**formats.SCORE_BITS))

        attended_steps = value_steps / 2**formats.ATTENDED_BITS
        step = _peak(attended_steps)
        self._factors(f"{layer}/attended", attended_steps / step)
        self._added_to_stream(layer, trace, "mix", step)

    def _at_any_position(self, x: Reals) -> Reals:
        """By head, as they were and at other places in the context, since RoPE turns them."""
        spread = np.linspace(0, self._context - 1, x.shape[1])
        places = (np.arange(x.shape[1]), spread[::-1])
        return np.concatenate([self._model.by_head(x, each) for each in places])

    def _mlp(self, layer: str, trace: Trace) -> None:
        roles = ("gate", "up") if self._sizes.gated else ("gate",)
        step = self._normalization(f"{layer}/mlp_norm", trace.block.mlp_gain, trace.inputs["gate"])
        steps = {role: _peak(trace.outputs[role]) / _INT16_STEPS for role in roles}
        for role, sums in self._matrices(layer, trace, roles, step).items():
            self._rescaling(f"{layer}/{role}", sums, trace.block.matrices[role].bias, steps[role])
        is_wide = self._precision.activations == "int16"
        places = 2**15 if is_wide else 2**7
        self._factors(f"{layer}/place", np.asarray(steps["gate"] / formats.GATE_REACH * places))
        # The product's step is a power of two times the steps of its factors, so a shift gives it.
        finest = math.prod(steps.values()) / (1 if self._sizes.gated else 2**formats.UNIT_BITS)
        most = _HIDDEN_STEPS if is_wide else _INT16_STEPS
        shift = max(math.ceil(math.log2(_peak(trace.inputs["down"]) / most / finest)), 1)
        self._integers[f"{layer}/hidden/shift"] = np.asarray(shift)
        self._added_to_stream(layer, trace, "down", finest * 2**shift)

    def _head(self, x: Reals) -> float:
        head = self._model.head()
        step = self._normalization("final_norm", self._model.final_gain, x)
        logit_step = _peak(head(x[0])) / (_INT16_STEPS / 2)
        steps = self._weights("head", "head", head, _moments(x))
        self._rescaling("head", steps * step, head.bias, logit_step)
        return logit_step

    def _normalization(self, name: str, gain: Reals, result: Reals) -> float:
        """Gives the step of the result."""
        width, step = self._sizes.width, _peak(result) / _INT16_STEPS
        unit = math.sqrt(width / 2 ** formats.square_shift(width)) / 2**formats.NORMALIZED_BITS
        self._factors(name, gain * (unit / step))
        return step

    def _added_to_stream(self, layer: str, trace: Trace, role: str, input_step: float) -> None:
        steps = self._matrices(layer, trace, (role,), input_step)[role]
        self._into_stream.append((f"{layer}/{role}", steps, trace.block.matrices[role].bias))

    def _matrices(
        self, layer: str, trace: Trace, roles: tuple[str, ...], input_step: float
    ) -> dict[str, Reals]:
        """Round matrices that have the same input. Gives the steps of their sums."""
        moments, matrices = _moments(trace.inputs[roles[0]]), trace.block.matrices
        return {
            role: self._weights(f"{layer}/{role}", role, matrices[role], moments) * input_step
            for role in roles
        }

    def _weights(self, name: str, role: str, dense: Dense, moments: Reals | None) -> Reals:
        """Gives the step of each output's weights."""
        group = formats.group_size(self._precision, role, dense.weights.shape[1])
        integers, scales = round_weights(dense.weights, 4 if group else 8, group, moments)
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
