"""The integer form of each value of a graph, rounded as late as is sensible."""

from collections.abc import Sequence

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import flags, linear
from diastole.compiler.importers.floating.boundary import WHOLE_NUMBERS, Boundary, host_type
from diastole.compiler.importers.floating.flags import Flags
from diastole.compiler.importers.floating.graph import Graph, Value
from diastole.compiler.importers.floating.grids import Grids
from diastole.compiler.importers.floating.linear import Linear, Range, Stored
from diastole.compiler.importers.floating.masks import mask_sources
from diastole.compiler.importers.formulas import as_one_table


class IntegerForms:
    """Holds what each value has been lowered to, and gives it in the form that a reader needs."""

    def __init__(self, graph: Graph, grids: Grids, boundary: Boundary) -> None:
        self.graph, self.grids, self.boundary = graph, grids, boundary
        self.masks = mask_sources(graph)
        self._lowered: dict[Value, Linear | Flags] = {}
        self._stored: dict[tuple[Value, dsl.DType], Stored] = {}

    def define(self, value: Value, form: Linear | Stored | Flags) -> None:
        self._lowered[value] = form.linear() if isinstance(form, Stored) else form

    def real(self, value: Value) -> Linear:
        found = self._form(value)
        if isinstance(found, Flags):
            return found.linear(f"{value.layer}/levels", value.shape)
        return found

    def unclamped(self, value: Value) -> Linear:
        real = self.real(value)
        return self.stored(value).linear() if real.clamped else real

    def flags(self, value: Value) -> Flags | None:
        if value.is_constant:
            return flags.of_constant("levels", value)
        found = self._form(value)
        return found if isinstance(found, Flags) else None

    def bounds(self, real: Linear) -> Range | None:
        return None if real.loose and not self.grids.calibrated else real.bounds()

    def keeps_sums(self, value: Value, real: Linear) -> bool:
        """Whether int32 sums stay so, because rounding them would take the model's first guess."""
        grids = self.grids
        return real.accumulated and not (grids.calibrated or grids.guessed or grids.asked(value))

    def stored(self, value: Value, dtype: dsl.DType | None = None) -> Stored:
        """`value` on one grid: in `dtype`, or else in whichever of int8 and int16 suits it."""
        real = self.real(value)
        grid = real.grid()
        if grid is not None and not real.clamped and dtype in (None, grid.dtype):
            return Stored(real.terms[0].tensor, grid)
        dtype = dtype or (grid.dtype if grid else self.grids.dtype(value))
        if (value, dtype) not in self._stored:
            if value.is_constant:
                grid = linear.grid_for(real.bounds(), dtype)
            elif grid is None or grid.dtype is not dtype:
                grid = self.grids.grid(value, self.bounds(real), dtype)
            self._stored[value, dtype] = self.rounded(value, real, grid)
        return self._stored[value, dtype]

    def at_full_width(self, value: Value) -> Stored:
        """As `stored`, for a reader that can also take the int32 of an accumulating state."""
        if (grid := self.grids.accumulator(value)) is None:
            return self.stored(value)
        self._stored[value, grid.dtype] = self.onto(value, grid)
        return self._stored[value, grid.dtype]

    def for_array(self, value: Value, most_steps: int | None = None) -> Stored:
        """`value` as an operand of a product. An int16 stays within `most_steps` of zero."""
        held = self.real(value).grid()
        if held is not None and held.dtype is dsl.i8:
            return self.stored(value)
        wide = self.grids.all_wide or (self.grids.model_is_wide and held is not None)
        stored = self.stored(value, dsl.i16 if wide else dsl.i8)
        if not wide or most_steps is None or stored.reach <= most_steps:
            return stored
        most_steps = max(most_steps, dsl.i8.high)
        limit = stored.grid.scale * stored.reach
        grid = dsl.Quantization(limit / most_steps, 0, dsl.i16)
        self.grids.note_choice(value, grid)
        narrowed = self.rounded(value, self.real(value).clamp(-limit, limit), grid)
        return Stored(narrowed.tensor, grid, most_steps)

    def rounded(self, value: Value, real: Linear, grid: dsl.Quantization) -> Stored:
        """`real` on `grid`, in the layer that waits for the rounding, or else in `value`'s."""
        name = real.layer or value.layer or "constant"
        if self.grids.guessed:
            # Untrained networks scale whole branches by zero. Those must still cost their cycles.
            real = real.with_significant_terms(grid.scale)
        with dsl.layer(name):
            return Stored(as_one_table(linear.store(name, real, grid).tensor), grid)

    def onto(self, value: Value, grid: dsl.Quantization) -> Stored:
        if (stored := self._stored.get((value, grid.dtype))) and stored.grid == grid:
            return stored
        return self.rounded(value, self.real(value), grid)

    def together(self, value: Value, parts: Sequence[Value]) -> list[Stored]:
        """`parts` on one grid that suits `value`, which is made of their elements."""
        reals = [self.real(part) for part in parts]
        held = list(dict.fromkeys(real.grid() for real in reals))
        grid = held[0] if len(held) == 1 else self.grids.of_state_within(value, held)
        if (grid := self.grids.accumulator(value) or grid) is None:
            bounds = [self.bounds(real) for real in reals]
            ends = [end for pair in bounds if pair for end in pair]
            grid = self.grids.grid(value, (min(ends), max(ends)) if all(bounds) else None)
        return [self.rounded(value, real, grid) for real in reals]

    def truth(self, value: Value, *, above: float | None = None) -> dsl.Tensor:
        """A tensor that is zero where `value` is zero, or where it is not `above` a level."""
        if found := self.flags(value):
            holds = found.levels != 0 if above is None else found.levels > above
            return found.mapped(f"{value.layer or 'mask'}/holds", holds)
        stored = self.stored(value)
        level = stored.grid.literal(0 if above is None else above / 2)
        return dsl.elementwise(
            f"{value.layer}/holds",
            dsl.i8,
            lambda q: q != level if above is None else q > level,
            stored.tensor,
        )

    def _form(self, value: Value) -> Linear | Flags:
        if value not in self._lowered:
            if value.is_constant:
                return linear.of_constant(value.data)
            self._lowered[value] = self._from_host(value)
        return self._lowered[value]

    def _from_host(self, value: Value) -> Linear | Flags:
        dtype, asked = host_type(value), self.grids.asked(value)
        if dtype in ("int8", "uint8"):
            return self.boundary.take_bytes(value).linear()
        if dtype == "bool" or value in self.masks:
            return Flags(self.boundary.take_flags(value), flags.BINARY)
        if dtype in ("int16", "uint16") and self.grids.model_is_wide and not asked:
            return self.boundary.take_reals(value, WHOLE_NUMBERS[dtype]).linear()
        grid = asked or self.grids.grid(value, None)
        if np.dtype(dtype).kind in "iu" and grid.scale < 1 and not asked:
            grid = WHOLE_NUMBERS["int16"]
        return self.boundary.take_reals(value, grid).linear()
