"""The integer LSTM and SVDF, bit-exact with LiteRT's reference kernels. Time is a loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.quantized.reductions import root_multiplier, root_shift
from diastole.compiler.quantized.scales import Grid, power_of_two, split
from diastole.compiler.quantized.values import Quantized, parameter, rescale, reshaped, settle
from diastole.dsa.fixed import Values

GATE_SCALE = 2.0**-12
"""The step of a gate's argument."""
_F = np.float32
_ONE = dsl.i16.high
"""One with 15 fraction bits, as nearly as int16 holds it."""
_EXPONENT_BITS = 14
"""The fraction bits of the argument of `_exp_of_negative`."""


@dataclass(frozen=True)
class Gate:
    """The weights of one of an LSTM's gates. All have a zero point of zero."""

    input: Quantized
    recurrent: Quantized
    bias: dsl.Tensor
    scale: float = GATE_SCALE
    """Of the sum of the products, which is the gate's argument unless it is normalized."""
    peephole: Quantized | None = None
    """For each row of the batch and each cell."""
    gains: Quantized | None = None
    """Those of layer normalization, which then adds the bias."""


@dataclass(frozen=True)
class Lstm:
    """Without an input gate, what comes in is one less the forget gate."""

    forget: Gate
    candidate: Gate
    output: Gate
    input: Gate | None
    hidden: Grid
    """Of a cell's output, before any projection."""
    projection: Quantized | None = None
    projection_bias: dsl.Tensor | None = None
    cell_clip: int = 0
    projection_clip: int = 0
    """In steps of what is clipped. Zero clips nothing."""


def lstm(
    name: str, x: Quantized, layer: Lstm, output: Quantized, cell: Quantized
) -> tuple[dsl.Tensor, dsl.Tensor, dsl.Tensor]:
    """The outputs for `x[steps, batch, features]`, and the last output and cell state."""
    exponent = power_of_two(cell.grid.scale)
    if exponent is None or not -15 <= exponent <= -9:
        raise refusal(f"The cell state's scale must be 2**-15 to 2**-9, not {cell.grid.scale}.")
    # Gates that are known together share every instruction. A peephole lets the output gate wait.
    gates = [layer.forget, layer.candidate, *filter(None, [layer.input])]
    groups = [gates, [layer.output]] if layer.output.peephole else [[*gates, layer.output]]
    blocks = [_Gates(f"{name}_gates{at}", group, layer) for at, group in enumerate(groups)]

    def step(
        h: dsl.Tensor, c: dsl.Tensor, *rows: dsl.Tensor
    ) -> tuple[list[dsl.Tensor], dsl.Tensor]:
        before = Quantized(h, output.grid)
        first = last = blocks[0].opened(rows[0], before, c, exponent)

        def remember(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
            let_in = first[n, 2, k] if layer.input else _ONE - first[n, 0, k]
            kept = dsl.scale(first[n, 0, k], c[n, k], 15)
            total = kept + dsl.scale(let_in, first[n, 1, k], 30 + exponent)
            return _clipped(total, layer.cell_clip)

        new = dsl.compute(f"{name}_cell", c.shape, dsl.i16, remember)
        if len(blocks) > 1:
            last = blocks[1].opened(rows[1], before, new, exponent)
        ratio = float(_F(2.0**-30 / layer.hidden.scale))

        def emit(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
            squashed = _squash(new[n, k], -exponent, is_tanh=1)
            return settle(rescale(last[n, last.shape[1] - 1, k] * squashed, ratio), layer.hidden)

        hidden = dsl.compute(f"{name}_hidden", c.shape, dsl.i8, emit)
        result = _projected(f"{name}_projected", hidden, layer, output.grid)
        return [result, new], result

    sequences = [block.from_inputs(x) for block in blocks]
    (last_output, last_cell), outputs = dsl.scan(step, [output.tensor, cell.tensor], sequences)
    return outputs, last_output, last_cell


class _Gates:
    """Some gates side by side, in tensors of `[..., gate, cell]`."""

    def __init__(self, name: str, gates: Sequence[Gate], layer: Lstm) -> None:
        self._name, self._gates = name, gates
        self._shape = (len(gates), gates[0].input.shape[0])
        self._is_tanh = [int(gate is layer.candidate) for gate in gates]
        self._normalized = layer.forget.gains is not None
        self._bias = self._stacked("bias", [gate.bias for gate in gates])

    def from_inputs(self, x: Quantized) -> dsl.Tensor:
        """The inputs' share of the arguments, for all steps at once."""
        weights = self._stacked("input_weights", [gate.input.tensor for gate in self._gates])
        ratios = [_ratio(gate.input.grid.scale, x.grid.scale, gate.scale) for gate in self._gates]
        c = dsl.axis(x.shape[2], "c")

        def element(t: dsl.Axis, n: dsl.Axis, g: dsl.Axis, k: dsl.Axis) -> dsl.Value:
            total = dsl.sum(x.centred(t, n, c) * weights[g, k, c], c, wrap=True)
            total += 0 if self._normalized else self._bias[g, k]
            return self._rescaled("input", total, ratios, g, k)

        return dsl.compute(f"{self._name}_inputs", (*x.shape[:2], *self._shape), dsl.i16, element)

    def opened(self, inputs: dsl.Tensor, h: Quantized, c: dsl.Tensor, exponent: int) -> dsl.Tensor:
        """The gates' values in one step. `exponent` is that of the cell state's scale."""
        gates, j = self._gates, dsl.axis(h.shape[1], "c")
        weights = self._stacked("recurrent_weights", [gate.recurrent.tensor for gate in gates])
        ratios = [_ratio(gate.recurrent.grid.scale, h.grid.scale, gate.scale) for gate in gates]

        def argument(n: dsl.Axis, g: dsl.Axis, k: dsl.Axis) -> dsl.Value:
            total = dsl.sum(h.centred(n, j) * weights[g, k, j], j, wrap=True)
            total = self._rescaled("recurrent", total, ratios, g, k) + inputs[n, g, k]
            if not any(gate.peephole for gate in gates):
                return total
            closed = Quantized(dsl.constant(np.zeros(c.shape, np.int16)), Grid(0))
            holes = [gate.peephole or closed for gate in gates]
            seen = self._stacked("peepholes", [hole.tensor for hole in holes])[g, n, k] * c[n, k]
            scales = [
                float(_F(2.0**exponent * hole.grid.scale / gate.scale))
                for hole, gate in zip(holes, gates, strict=True)
            ]
            return _saturated(total) + self._rescaled("peephole", seen, scales, g, k)

        arguments = dsl.compute(f"{self._name}_arguments", inputs.shape, dsl.i16, argument)
        if self._normalized:
            arguments = self._layer_normalized(arguments)
        return dsl.compute(
            self._name,
            inputs.shape,
            dsl.i16,
            lambda n, g, k: _squash(
                arguments[n, g, k], 12, self._by_gate("is_tanh", self._is_tanh, g, k)
            ),
        )

    def _layer_normalized(self, x: dsl.Tensor) -> dsl.Tensor:
        """The mean has 10 fraction bits, and the variance none."""
        count, j = self._shape[1], dsl.axis(self._shape[1], "c")
        gains = [gate.gains for gate in self._gates if gate.gains]
        weights = self._stacked("gains", [gain.tensor for gain in gains])
        scales = [gain.grid.scale for gain in gains]
        floors = [max(1, int(min(float(_F(10000) * _F(scale)), 2**30))) for scale in scales]
        floor = parameter(f"{self._name}_least_variances", floors, self._shape[:1])

        def mean(n: dsl.Axis, g: dsl.Axis) -> dsl.Value:
            total = dsl.sum(x[n, g, j], j, wrap=True)
            size = abs(total) // count * 1024 + (abs(total) % count * 1024) // count
            return size * ((total >> 31) | 1)

        def variance(n: dsl.Axis, g: dsl.Axis) -> dsl.Value:
            # The sum of squares times `share`, less the mean's square, over 2**20, in three parts.
            share, mask, centre = (1 << 20) // count, (1 << 20) - 1, means[n, g]
            high = dsl.sum(x[n, g, j] ** 2 >> 15, j, wrap=True)
            low = dsl.sum(x[n, g, j] ** 2 & 0x7FFF, j, wrap=True)
            whole = dsl.scale(high, share, 5, dsl.FLOOR) + dsl.scale(low, share, 20, dsl.FLOOR)
            whole += dsl.scale(centre, -centre, 20, dsl.FLOOR)
            rests = (((high * share) << 15) & mask) + ((low * share) & mask)
            found = whole + ((rests + ((centre * -centre) & mask)) >> 20)
            return dsl.select(found < 1, floor(g), found)

        means = dsl.compute(f"{self._name}_means", x.shape[:2], dsl.i32, mean)
        variances = dsl.compute(f"{self._name}_variances", x.shape[:2], dsl.i32, variance)
        multiplier = dsl.elementwise(f"{self._name}_roots", dsl.i32, root_multiplier, variances)
        shift = dsl.elementwise(f"{self._name}_root_shifts", dsl.i8, root_shift, variances)

        def element(n: dsl.Axis, g: dsl.Axis, k: dsl.Axis) -> dsl.Value:
            centred = x[n, g, k] * 1024 - means[n, g]
            unit = dsl.scale(centred, multiplier[n, g], shift[n, g], dsl.TWICE)
            total = dsl.rounding_shift(unit * weights[g, k] + self._bias[g, k], 10)
            return self._rescaled("gain", total, [scale / GATE_SCALE for scale in scales], g, k)

        return dsl.compute(f"{self._name}_normalized", x.shape, dsl.i16, element)

    def _stacked(self, role: str, parts: Sequence[dsl.Tensor]) -> dsl.Tensor:
        rows = [dsl.reshape(part, (1, *part.shape)) for part in parts]
        return dsl.concatenate(rows, name=f"{self._name}_{role}")

    def _by_gate(
        self, role: str, values: Sequence[int] | Values, g: dsl.Axis, k: dsl.Axis
    ) -> dsl.Operand:
        """Repeated for each cell, so that the gates' cells can run on as one row of lanes."""
        spread = np.repeat(values, self._shape[1])
        return parameter(f"{self._name}_{role}", spread, self._shape)(g, k)

    def _rescaled(
        self, role: str, value: dsl.Value, ratios: Sequence[float], g: dsl.Axis, k: dsl.Axis
    ) -> dsl.Value:
        multipliers, shifts = split(ratios)
        multiplier = self._by_gate(f"{role}_multipliers", multipliers, g, k)
        return dsl.scale(
            value, multiplier, self._by_gate(f"{role}_shifts", shifts, g, k), dsl.TWICE
        )


def _projected(name: str, hidden: dsl.Tensor, layer: Lstm, out: Grid) -> dsl.Tensor:
    if (weights := layer.projection) is None:
        return hidden
    c, ratio = (
        dsl.axis(hidden.shape[1], "c"),
        _ratio(weights.grid.scale, layer.hidden.scale, out.scale),
    )

    def element(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        products = (hidden[n, c] - layer.hidden.zero_point) * weights.tensor[k, c]
        bias = layer.projection_bias[k] if layer.projection_bias else 0
        stored = settle(rescale(dsl.sum(products, c, wrap=True) + bias, ratio), out)
        return _clipped(stored, layer.projection_clip)

    return dsl.compute(name, (hidden.shape[0], weights.shape[0]), dsl.i8, element)


def svdf(
    name: str,
    x: Quantized,
    feature_weights: Quantized,
    time_weights: Quantized,
    bias: dsl.Tensor | None,
    state: Quantized,
    rank: int,
    out: Grid,
) -> tuple[dsl.Tensor, dsl.Tensor]:
    """The result for `x[batch, features]`, and the next state.

    Each filter remembers its last products with `x` and weighs them by age; `rank` filters add up
    to a unit. The state has the oldest products of all filters first, so that it shifts by rows.
    """
    (batch, features), (filters, memory) = x.shape, time_weights.shape
    c, m, r = dsl.axis(features, "c"), dsl.axis(memory, "m"), dsl.axis(rank, "r")
    to_state = _ratio(x.grid.scale, feature_weights.grid.scale, state.grid.scale)
    to_result = _ratio(state.grid.scale, time_weights.grid.scale, out.scale)
    old = dsl.reshape(state.tensor, (batch, memory, filters))

    def newest(n: dsl.Axis, _: dsl.Axis, f: dsl.Axis) -> dsl.Value:
        total = dsl.sum(x.centred(n, c) * feature_weights.tensor[f, c], c, wrap=True)
        return settle(rescale(total, to_state), state.grid)

    new = dsl.compute(f"{name}_features", (batch, 1, filters), old.dtype, newest)
    if memory > 1:
        shape = (batch, memory - 1, filters)
        kept = dsl.compute(f"{name}_kept", shape, old.dtype, lambda n, t, f: old[n, t + 1, f])
        new = dsl.concatenate([kept, new], 1, name=f"{name}_memory")

    def unit(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        f = k * rank + r
        products = (new[n, m, f] - state.grid.zero_point) * time_weights.tensor[f, m]
        total = dsl.sum(products, (m, r), wrap=True) + (bias[k] if bias else 0)
        return settle(rescale(total, to_result), out)

    return dsl.compute(name, (batch, filters // rank), dsl.i8, unit), reshaped(new, state.shape)


def _ratio(first: float, second: float, out: float) -> float:
    """These kernels work their ratios out in float32."""
    return float(_F(first) * _F(second) / _F(out))


def _clipped(value: dsl.Value, limit: int) -> dsl.Value:
    return dsl.clamp(value, -limit, limit) if limit > 0 else value


def _saturated(value: dsl.Value) -> dsl.Value:
    return dsl.clamp(value, dsl.i16.low, dsl.i16.high)


def _times(first: dsl.Operand, second: dsl.Operand) -> dsl.Value:
    """gemmlowp's product of two int16, which has 15 bits fewer and rounds ties upward."""
    return dsl.scale(first, second, 15, dsl.TWICE)


def _squash(x: dsl.Value, fraction_bits: int, is_tanh: dsl.Operand) -> dsl.Value:
    """gemmlowp's tanh where `is_tanh` is 1 and its logistic function where it is 0, in int16.

    Both come from `2 / (1 + exp(-a))`, where `a` is `abs(x)`, or twice that for tanh. It is found
    with 13 fraction bits, by three Newton steps from 48/17 - 32/17 times half the divisor.
    """
    one = 1 << 13
    power = _exp_of_negative(abs(x) << (is_tanh + (_EXPONENT_BITS - fraction_bits)))
    half = (power + (_ONE + 1)) >> 1
    quotient = _times(half, round(-32 / 17 * one)) + round(48 / 17 * one)
    for _ in range(3):
        quotient += _times(one - _times(half, quotient), quotient) * 4
    offset, gain = dsl.select(is_tanh, one, 0), dsl.select(is_tanh, 4, 2)
    positive = dsl.minimum((quotient - offset) * gain, _ONE)
    others = dsl.select(x, dsl.select(is_tanh, 0, _ONE) - positive, dsl.select(is_tanh, 0, 1 << 14))
    return dsl.select(x > 0, positive, others)


def _exp_of_negative(size: dsl.Value) -> dsl.Value:
    """`exp(-size)` for `size > 0`: a Taylor series about -1/8, times a factor for each quarter."""
    quarter = 1 << (_EXPONENT_BITS - 2)
    x = ((-size & (quarter - 1)) - quarter // 2) * 2
    square = _times(x, x)
    higher = dsl.rounding_shift(_times(square, square), 2) + _times(square, x)
    series = dsl.rounding_shift(_times(higher, round(2**15 / 3)) + square, 1) + x
    centre = round(2**15 * math.exp(-1 / 8))
    result = dsl.minimum(_times(series, centre) + centre, _ONE)
    # From 12 on every result is zero.
    quarters = dsl.minimum((size - 1) >> (_EXPONENT_BITS - 2), 63)
    for bit in range(6):
        factor = round(2**15 * math.exp(-(2**bit) / 4))
        result = _times(result, dsl.select(quarters & (1 << bit), factor, 1 << 15))
    return result
