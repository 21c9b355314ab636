"""The parts of a decoder in the DSL: normalization, matrices and the activation.

A tensor is int16 on a calibrated scale. Where the array takes fewer bits than a tensor has, each
row is narrowed by its own largest value, which the sums get back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.importers.floating.precision import Precision
from diastole.compiler.importers.floating.tables import between
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.architecture import Architecture
from diastole.compiler.importers.language.float_model import gate_share

_PLACEHOLDER_NUMBER = 21
"""Any shift or single multiplier of a model that is only timed."""
MOST_IN_PLANES = 127 * 256 + 127
"""The most that two signed bytes make. More would cost the array an offset in every sum."""


class Constants:
    """The quantizer's integers as tensors, each made once. Without any, they are placeholders."""

    def __init__(self, integers: Mapping[str, npt.NDArray[Any]] | None) -> None:
        self._integers = integers
        self._tensors: dict[str, dsl.Tensor] = {}

    def tensor(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: dsl.DType = dsl.i16,
        bounds: tuple[int, int] | None = None,
    ) -> dsl.Tensor:
        if name not in self._tensors:
            make: Callable[[], npt.NDArray[Any]] = partial(np.zeros, shape, dtype.value)
            if self._integers is not None:
                make = partial(np.reshape, self._integers[name], shape)
            self._tensors[name] = dsl.lazy_constant(name, shape, dtype, make, bounds=bounds)
        return self._tensors[name]

    def number(self, name: str) -> int:
        return _PLACEHOLDER_NUMBER if self._integers is None else int(self._integers[name])


def scaled(value: dsl.Operand, multiplier: dsl.Operand, shift: int) -> dsl.Value:
    """`dsl.scale` with an int16 multiplier, whose shift is negative if the factor is large."""
    if shift < 0:
        return dsl.scale(value, multiplier * (1 << min(-shift, 16)), 0)
    return dsl.scale(value, multiplier, min(shift, 63))


@dataclass(frozen=True)
class Narrowed:
    """An operand for the array. With `peaks`, a row's full range stands for its peak."""

    tensor: dsl.Tensor
    peaks: dsl.Tensor | None = None

    def rescaled(
        self, total: dsl.Value, row: tuple[dsl.Axis, ...], multiplier: dsl.Operand, shift: int
    ) -> dsl.Value:
        """A row's sum of products, as if it had not been narrowed, times a factor."""
        if self.peaks is None:
            return scaled(total, multiplier, shift)
        bits = 8 * self.tensor.dtype.size_bytes - 1
        # Sums of int8 products have room to grow by some bits before they meet the peak.
        first = min(15 if self.tensor.dtype is dsl.i16 else 10, shift + bits - 1)
        last = min(shift + bits - first, 63)
        return dsl.scale(scaled(total, multiplier, first), self.peaks[row], last)


class Operators:
    def __init__(self, sizes: Architecture, precision: Precision, constants: Constants) -> None:
        self.sizes, self.precision, self.constants = sizes, precision, constants
        self.array_type = dsl.i16 if precision.activations == "int16" else dsl.i8

    def operand(self, value: dsl.Value) -> dsl.Value:
        """An element of a tensor that the array will read."""
        return dsl.minimum(value, MOST_IN_PLANES) if self.array_type is dsl.i16 else value

    def normalized(self, name: str, stream: dsl.Tensor) -> dsl.Tensor:
        """RMS normalization. Rows differ a thousandfold, so each is first brought to 15 bits."""
        count, width = stream.shape
        root_epsilon, drop = self.constants.number("root_epsilon"), formats.square_shift(width)
        c = dsl.axis(width, "c")

        def row_bits(t: dsl.Axis) -> dsl.Value:
            peak = dsl.max(abs(stream[t, c]), c)
            return 32 - dsl.leading_zeros(dsl.maximum(peak, root_epsilon))

        def squares(t: dsl.Axis) -> dsl.Value:
            floor = dsl.scale(root_epsilon, 1 << 15, bits[t])
            total = dsl.sum(dsl.scale(x[t, c], x[t, c], drop), c, wrap=True)
            return total + dsl.scale(floor, floor * width, drop)

        with dsl.layer(name):
            bits = dsl.compute(f"{name}/bits", (count,), dsl.i8, row_bits)
            x = dsl.compute(
                f"{name}/aligned",
                stream.shape,
                dsl.i16,
                lambda t, i: dsl.scale(stream[t, i], 1 << 15, bits[t]),
            )
            totals = dsl.compute(f"{name}/squares", (count,), dsl.i32, squares)
            inverse, shifts = inverses(name, totals, formats.NORMALIZED_BITS, root=True)
            gain = self.constants.tensor(f"{name}/multiplier", (width,))
            shift = self.constants.number(f"{name}/shift")
            return dsl.compute(
                name,
                stream.shape,
                dsl.i16,
                lambda t, i: self.operand(
                    scaled(dsl.scale(x[t, i], inverse[t], shifts[t]), gain[i], shift)
                ),
            )

    def narrowed(self, x: dsl.Tensor) -> Narrowed:
        """`x` in the type that the array takes."""
        if x.dtype is self.array_type:
            return Narrowed(x)
        name, c = f"{x.node.name}/narrowed", dsl.axis(x.shape[-1], "c")
        bits = 8 * self.array_type.size_bytes - 1
        with dsl.layer(x.node.layer):
            # A little is added, so that the largest value does not saturate.
            peaks = dsl.compute(
                f"{name}/peak",
                x.shape[:-1],
                dsl.i32,
                lambda *row: dsl.scale(dsl.max(abs(x[(*row, c)]), c), 129, 7) + 1,
            )
            inverse, shifts = inverses(name, peaks, bits)
            tensor = dsl.compute(
                name,
                x.shape,
                self.array_type,
                lambda *at: self.operand(dsl.scale(x[at], inverse[at[:-1]], shifts[at[:-1]])),
            )
        return Narrowed(tensor, peaks)

    def dense(
        self,
        name: str,
        x: Narrowed,
        outputs: int,
        dtype: dsl.DType = dsl.i16,
        onto: dsl.Tensor | None = None,
    ) -> dsl.Tensor:
        """`x` times the matrix `name`, added `onto` the stream if that is given."""
        constants, role = self.constants, name.rpartition("/")[2]
        with dsl.layer(name):
            sums = self._sums(name, role, x.tensor, outputs)
            multiplier = constants.tensor(f"{name}/multiplier", (outputs,))
            shift = constants.number(f"{name}/shift")

            def element(t: dsl.Axis, n: dsl.Axis) -> dsl.Value:
                result = x.rescaled(sums[t, n], (t,), multiplier[n], shift)
                if role in self.sizes.biased:
                    result += constants.tensor(f"{name}/bias", (outputs,), dsl.i32)[n]
                return result if onto is None else result + onto[t, n]

            return dsl.compute(name, sums.shape, dtype, element)

    def _sums(self, name: str, role: str, x: dsl.Tensor, outputs: int) -> dsl.Tensor:
        count, inputs = x.shape
        group = formats.group_size(self.precision, role, inputs)
        bounds = (-8, 7) if group else None
        weights = self.constants.tensor(f"{name}/weights", (inputs, outputs), dsl.i8, bounds)
        k = dsl.axis(group or inputs, "k")
        if not group:
            return dsl.compute(
                f"{name}/sums",
                (count, outputs),
                dsl.i32,
                lambda t, n: dsl.sum(x[t, k] * weights[k, n], k, wrap=True),
            )
        groups = inputs // group
        scales = self.constants.tensor(f"{name}/group_scales", (groups, outputs), dsl.i8)
        parts = dsl.compute(
            f"{name}/groups",
            (count, groups, outputs),
            dsl.i32,
            lambda t, g, n: dsl.sum(x[t, g * group + k] * weights[g * group + k, n], k, wrap=True),
        )
        g = dsl.axis(groups, "g")
        return dsl.compute(
            f"{name}/sums",
            (count, outputs),
            dsl.i32,
            lambda t, n: dsl.sum(
                dsl.scale(parts[t, g, n], scales[g, n], formats.GROUP_SHIFT), g, wrap=True
            ),
        )

    def mlp(self, layer: str, stream: dsl.Tensor) -> dsl.Tensor:
        sizes, number = self.sizes, self.constants.number
        x = self.narrowed(self.normalized(f"{layer}/mlp_norm", stream))
        gate = self.dense(f"{layer}/gate", x, sizes.hidden_width)
        to_place = number(f"{layer}/place/multiplier"), number(f"{layer}/place/shift")
        shift = number(f"{layer}/hidden/shift")
        wide = dsl.i32 if self.array_type is dsl.i16 else dsl.i16

        def activated(g: dsl.Value, drop: int) -> dsl.Value:
            return dsl.scale(g, self._share(g, *to_place), drop)

        if sizes.gated:
            with dsl.layer(f"{layer}/gate"):
                active = dsl.elementwise(
                    f"{layer}/active", dsl.i16, lambda g: activated(g, formats.UNIT_BITS), gate
                )
            up = self.dense(f"{layer}/up", x, sizes.hidden_width)
            with dsl.layer(f"{layer}/up"):
                hidden = dsl.elementwise(
                    f"{layer}/hidden", wide, lambda u, a: dsl.scale(u, a, shift), up, active
                )
        else:
            with dsl.layer(f"{layer}/gate"):
                hidden = dsl.elementwise(
                    f"{layer}/hidden", wide, lambda g: activated(g, shift), gate
                )
        return self.dense(f"{layer}/down", self.narrowed(hidden), sizes.width, dsl.i32, stream)

    def _share(self, gate: dsl.Value, multiplier: int, shift: int) -> dsl.Value:
        """The part of `gate` that the activation passes. For int16, between a table's entries."""
        arguments = np.arange(-128, 129) * (formats.GATE_REACH / 128)
        shares = gate_share(self.sizes.activation, arguments)
        knots = np.rint(np.ldexp(shares, formats.UNIT_BITS)).astype(np.int64)
        knots[:2], knots[-2:] = 0, 1 << formats.UNIT_BITS
        if self.array_type is dsl.i8:
            return dsl.lookup(knots[:-1], scaled(gate, multiplier, shift + 8), -128)
        return between(knots, scaled(gate, multiplier, shift), -128)


def inverses(
    name: str, rows: dsl.Tensor, fraction_bits: int, *, root: bool = False
) -> tuple[dsl.Tensor, dsl.Tensor]:
    """The multipliers and shifts that divide by each of `rows`, or by its square root."""
    inverse = dsl.reciprocal_sqrt if root else dsl.reciprocal
    return (
        dsl.elementwise(f"{name}/inverse", dsl.i32, lambda row: inverse(row)[0], rows),
        dsl.elementwise(
            f"{name}/inverse_shift", dsl.i8, lambda row: inverse(row)[1] - fraction_bits, rows
        ),
    )
