"""The grid that each value is rounded onto."""

from collections.abc import Iterable, Mapping

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import ops, widths
from diastole.compiler.importers.floating.boundary import WHOLE_NUMBERS, host_type
from diastole.compiler.importers.floating.graph import Graph, State, Value
from diastole.compiler.importers.floating.linear import Range, grid_for, span_of
from diastole.compiler.importers.floating.ops import require

ASSUMED_SPAN = (-3.0, 5.0)
"""Stands in for calibration. It is lopsided so that zero points cost what real ones would."""
_WIDE_HEADROOM = 2
"""int16 can spare a bit for inputs that go beyond the calibration samples."""
_ACCUMULATOR_HEADROOM = 128
"""A sum that runs for longer than the calibration did may go on growing."""
_SIXTEEN_BITS = ("int16", "uint16")


class Grids:
    """Ranges come from the model's own quantizers, else calibration, else bounds, else a guess."""

    def __init__(
        self, graph: Graph, observed: Mapping[Value, Range] | None, activations: str
    ) -> None:
        self.all_wide = activations == "int16"
        self.model_is_wide = any(map(_is_quantized_to_16_bits, graph.values))
        """Whether the model itself quantizes some activations to 16 bits."""
        self.guessed: str | None = None
        """The first layer that is rounded with nothing to go by."""
        self.chosen: dict[Value, dsl.Quantization] = {}
        """The coarsest grid of each value that is rounded where the model does not round it."""
        self._observed = observed
        self._asked: dict[Value, frozenset[dsl.Quantization]] = {}
        self._wide: set[Value] = set()
        self._states: dict[Value, State] = {}
        self._accumulating: dict[Value, State] = {}
        self._state_grids: dict[State, dsl.Quantization] = {}
        self._indexed_rows = widths.indexed_rows(graph)
        for part in graph.with_loop_bodies():
            self._asked |= _asked_grids(part)
            self._wide |= widths.wide_values(part)
            for state in part.states:
                self._states |= dict.fromkeys((state.before, state.after), state)
                if not (self.asked(state.before) or _integer_type(state)):
                    way = widths.accumulating_values(part, state)
                    self._accumulating |= dict.fromkeys(way, state)

    @property
    def calibrated(self) -> bool:
        return self._observed is not None

    def is_index(self, value: Value) -> bool:
        """Whether `value` holds whole numbers on their way to a gather."""
        return value in self._indexed_rows

    def dtype(self, value: Value) -> dsl.DType:
        """int8 or int16, which every operator can read."""
        if value in self._states and value not in self._accumulating:
            return self.of_state(self._states[value]).dtype
        if asked := self.asked(value):
            return asked.dtype
        return dsl.i16 if self.all_wide or value in self._wide or self.is_index(value) else dsl.i8

    def accumulator(self, value: Value) -> dsl.Quantization | None:
        """The int32 grid that `value` keeps through sums, products and moves, if it has one."""
        return self.of_state(self._accumulating[value]) if value in self._accumulating else None

    def asked(self, value: Value) -> dsl.Quantization | None:
        """The grid that the model is about to put `value` on, if it is."""
        grids = self._asked.get(value, frozenset())
        if len(grids) < 2:
            return next(iter(grids), None)
        if any(grid.dtype is dsl.i16 for grid in grids):
            return None  # No one int16 grid is fine enough for several of them.
        ends = [end for grid in grids for end in span_of(grid)]
        return grid_for((min(ends), max(ends)), dsl.i16)

    def span(self, value: Value, bounds: Range | None, *, wide: bool = False) -> Range:
        """The range to provide for. `bounds` are given where they are near enough to use."""
        if self._observed is not None:
            span = self._observed.get(value, (0.0, 0.0))  # Nothing may read a state.
            low, high = _with_headroom(span) if wide else span
            least, most = bounds or (low, high)
            # A table's bounds come from sampling it, and may miss what was seen near a pole.
            return max(low, min(least, span[0])), min(high, max(most, span[1]))
        if bounds and not self.guessed:
            return bounds
        self.note_guess(value.layer)
        return ASSUMED_SPAN

    def note_guess(self, layer: str) -> None:
        """Note that `layer` is rounded where the model does not, unless samples will check it."""
        if not self.calibrated:
            self.guessed = self.guessed or layer

    def grid(
        self, value: Value, bounds: Range | None, dtype: dsl.DType | None = None
    ) -> dsl.Quantization:
        dtype = dtype or self.dtype(value)
        if (asked := self.asked(value)) and asked.dtype is dtype:
            return asked
        if self.is_index(value) and dtype is dsl.i16:
            require(
                self._indexed_rows[value] <= dsl.i16.high,
                f"indices into over {dsl.i16.high:,} rows can only be scaled, shifted and reshaped "
                "on the accelerator. Make them an input of the model",
            )
            return WHOLE_NUMBERS["int16"]
        if value in self._states and dtype is self.of_state(self._states[value]).dtype:
            grid = self.of_state(self._states[value])
        else:
            grid = grid_for(self.span(value, bounds, wide=dtype is not dsl.i8), dtype)
        self.note_choice(value, grid)
        return grid

    def note_choice(self, value: Value, grid: dsl.Quantization) -> None:
        if value not in self.chosen or grid.scale > self.chosen[value].scale:
            self.chosen[value] = grid

    def of_state(self, state: State) -> dsl.Quantization:
        """The one grid of a state's old and new values."""
        if state not in self._state_grids:
            self._state_grids[state] = self.asked(state.before) or self._fitted_to(state)
        return self._state_grids[state]

    def of_state_within(
        self, value: Value, held: Iterable[dsl.Quantization | None]
    ) -> dsl.Quantization | None:
        """A state's grid among `held` that `value` fits: a delay line is then rounded only once."""
        for grid in held:
            if grid and grid in self._state_grids.values() and not self.asked(value):
                (least, most), (low, high) = span_of(grid), self.span(value, None)
                if least - grid.scale <= low and high <= most + grid.scale:
                    return grid
        return None

    def _fitted_to(self, state: State) -> dsl.Quantization:
        if integer_type := _integer_type(state):
            return WHOLE_NUMBERS.get(integer_type, WHOLE_NUMBERS["int16"])
        ends = [end for x in (state.before, state.after) for end in self.span(x, None)]
        span = min(ends), max(ends)
        if state.before in self._accumulating:
            return grid_for((0, _ACCUMULATOR_HEADROOM * max(-span[0], span[1])), dsl.i32)
        if self.all_wide or state.before in self._wide:
            return grid_for(_with_headroom(span), dsl.i16)
        return grid_for(span, dsl.i8)


def _integer_type(state: State) -> str | None:
    return state.before.op.integer_type if isinstance(state.before.op, ops.Carried) else None


def _with_headroom(span: Range) -> Range:
    """A wider span. What was never negative, such as a sum of squares, is taken to stay so."""
    low, high = span
    margin = (high - low) * (_WIDE_HEADROOM - 1) / 2
    return max(low - margin, 0) if low >= 0 else low - margin, high + margin


def _is_quantized_to_16_bits(value: Value) -> bool:
    if isinstance(value.op, ops.Dequantize):
        return host_type(value.inputs[0]) in _SIXTEEN_BITS
    return isinstance(value.op, ops.Quantize) and value.op.dtype in _SIXTEEN_BITS


def _keeps_grid(value: Value) -> bool:
    """Whether rounding before this operator is the same as rounding after it."""
    if isinstance(value.op, ops.Pool | ops.Reduce):
        return value.op.kind == "max"
    if isinstance(value.op, ops.Resample):
        return value.op.picks
    return isinstance(value.op, ops.Move | ops.Pad | ops.Concat) or value.applies("max", "min")


def _asked_grids(graph: Graph) -> dict[Value, frozenset[dsl.Quantization]]:
    """For each value that goes only to the model's quantizers, their grids."""
    asked: dict[Value, frozenset[dsl.Quantization]] = {}
    results = set(graph.results)
    for value in reversed(graph.values):
        found = [
            asked[consumer] if _keeps_grid(consumer) else _quantizer_grid(consumer)
            for consumer in graph.consumers[value]
        ]
        complete = all(found) and value not in results
        asked[value] = frozenset().union(*found) if complete else frozenset()
    return asked


def _quantizer_grid(value: Value) -> frozenset[dsl.Quantization]:
    """Empty unless rounding to the nearest step, ties to even, is what the quantizer does."""
    op = value.op
    if not isinstance(op, ops.Quantize) or op.rounding not in (None, "half_even"):
        return frozenset()
    whole = WHOLE_NUMBERS[op.dtype]
    scales, zeros = (ops.compact(operand.data) for operand in value.inputs[1:])
    pairs = {(float(s), int(z)) for s, z in np.broadcast(scales, zeros)}
    if op.rounding and any(zero % 2 for _, zero in pairs):
        return frozenset()
    return frozenset(
        dsl.Quantization(scale, zero + whole.zero_point, whole.dtype) for scale, zero in pairs
    )
