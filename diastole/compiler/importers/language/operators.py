"""The parts of a decoder in the DSL: normalization, matrices and the activation.

A tensor has calibrated scales. The MLP's hidden values differ too much from token to token for
that, so each row of them is narrowed by its own largest value, which the sums then get back.
"""

from collections.abc import Callable

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.precision import Precision
from diastole.compiler.importers.floating.tables import between
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.architecture import Architecture
from diastole.compiler.importers.language.constants import Constants
from diastole.compiler.importers.language.float_model import gate_share

_INVERSE_BITS = 30
MOST_IN_PLANES = 127 * 256 + 127
"""The most that two signed bytes make. More would cost the array an offset in every sum."""


def in_planes(operand: dsl.Value) -> dsl.Value:
    return dsl.minimum(operand, MOST_IN_PLANES) if operand.bounds[1] > MOST_IN_PLANES else operand


def inverses(
    name: str,
    rows: dsl.Tensor,
    fraction_bits: int,
    invert: Callable[[dsl.Value], tuple[dsl.Value, dsl.Value]],
) -> dsl.Tensor:
    """`invert` of each row's sum, with 30 or more `fraction_bits`.

    As two tensors, its parts are not fused into the sum, where they would use one lane at a time.
    """
    multipliers = dsl.elementwise(f"{name}/mantissa", dsl.i32, lambda row: invert(row)[0], rows)
    shifts = dsl.elementwise(f"{name}/exponent", dsl.i8, lambda row: invert(row)[1], rows)
    return dsl.elementwise(
        f"{name}/inverse",
        dsl.i32,
        lambda multiplier, shift: dsl.scale(multiplier, 1 << 30, shift - (fraction_bits - 30)),
        multipliers,
        shifts,
    )


class Operators:
    """Those of the layers, or those around them, by which `constants` they read."""

    def __init__(self, sizes: Architecture, precision: Precision, constants: Constants) -> None:
        self.sizes, self.precision, self.constants = sizes, precision, constants
        self.array_type = dsl.i16 if precision.activations == "int16" else dsl.i8
        self.operand_bits = 8 * self.array_type.size_bytes - 1

    def normalized(self, name: str, stream: dsl.Tensor, layer: str | None = None) -> dsl.Tensor:
        """RMS normalization. Rows differ a thousandfold, so each is first brought to 15 bits."""
        count, width = stream.shape
        root_epsilon, drop = self.constants.root_epsilon, formats.square_shift(width)
        c = dsl.axis(width, "c")

        def row_bits(t: dsl.Axis) -> dsl.Value:
            peak = dsl.max(abs(stream[t, c]), c)
            return 32 - dsl.leading_zeros(dsl.maximum(peak, root_epsilon))

        def squares(t: dsl.Axis) -> dsl.Value:
            floor = dsl.scale(root_epsilon, 1 << 15, bits[t])
            total = dsl.sum(dsl.scale(x[t, c], x[t, c], drop), c, wrap=True)
            return total + dsl.scale(floor, floor * width, drop)

        with dsl.layer(layer or name):
            bits = dsl.compute(f"{name}/bits", (count,), dsl.i8, row_bits)
            x = dsl.compute(
                f"{name}/aligned",
                stream.shape,
                dsl.i16,
                lambda t, i: dsl.scale(stream[t, i], 1 << 15, bits[t]),
            )
            totals = dsl.compute(f"{name}/squares", (count,), dsl.i32, squares)
            inverse = inverses(name, totals, _INVERSE_BITS, dsl.reciprocal_sqrt)
            gain = self.constants.tensor(f"{name}/multiplier", (width,))
            shift = self.constants.number(f"{name}/shift")
            return dsl.compute(
                name,
                stream.shape,
                self.array_type,
                lambda t, i: dsl.scale(
                    dsl.scale(x[t, i], inverse[t], _INVERSE_BITS - formats.NORMALIZED_BITS),
                    gain[i],
                    shift,
                ),
            )

    def _narrowed(self, x: dsl.Tensor) -> tuple[dsl.Tensor, dsl.Tensor]:
        """`x` in the type that the array takes, and what each row's full range stands for."""
        c = dsl.axis(x.shape[1], "c")
        # A little is added, so that the largest value does not saturate.
        peaks = dsl.compute(
            "hidden/peak",
            x.shape[:1],
            dsl.i32,
            lambda t: dsl.scale(dsl.max(abs(x[t, c]), c), 129, 7) + 1,
        )
        inverse = dsl.elementwise("hidden/inverse", dsl.i32, lambda p: dsl.reciprocal(p)[0], peaks)
        shifts = dsl.elementwise(
            "hidden/shift", dsl.i8, lambda p: dsl.reciprocal(p)[1] - self.operand_bits, peaks
        )
        narrowed = dsl.compute(
            "hidden/narrowed",
            x.shape,
            self.array_type,
            lambda t, i: dsl.scale(x[t, i], inverse[t], shifts[t]),
        )
        return narrowed, peaks

    def dense(
        self,
        name: str,
        x: dsl.Tensor,
        outputs: int,
        dtype: dsl.DType = dsl.i16,
        onto: dsl.Tensor | None = None,
        peaks: dsl.Tensor | None = None,
    ) -> dsl.Tensor:
        """`x` times the matrix `name`, added `onto` the stream. `peaks` undo a narrowing."""
        constants = self.constants
        with dsl.layer(name):
            sums = self._sums(name, x, outputs)
            multiplier = constants.tensor(f"{name}/multiplier", (outputs,))
            shift = constants.number(f"{name}/shift")

            def element(t: dsl.Axis, n: dsl.Axis) -> dsl.Value:
                if peaks is None:
                    result = dsl.scale(sums[t, n], multiplier[n], shift)
                else:
                    result = dsl.scale(sums[t, n], multiplier[n], self.operand_bits)
                    result = dsl.scale(result, peaks[t], shift)
                if name in self.sizes.biased:
                    result += constants.tensor(f"{name}/bias", (outputs,), dsl.i32)[n]
                return result if onto is None else result + onto[t, n]

            return dsl.compute(name, sums.shape, dtype, element)

    def _sums(self, name: str, x: dsl.Tensor, outputs: int) -> dsl.Tensor:
        count, inputs = x.shape
        group = formats.group_size(self.precision, name, inputs)
        bounds = (-8, 7) if group else None
        weights = self.constants.tensor(f"{name}/weights", (inputs, outputs), dsl.i8, bounds)
        k = dsl.axis(group or inputs, "k")
        if not group:
            return dsl.compute(
                f"{name}/sums",
                (count, outputs),
                dsl.i32,
                lambda t, n: dsl.sum(in_planes(x[t, k]) * weights[k, n], k, wrap=True),
            )
        groups = inputs // group
        scales = self.constants.tensor(f"{name}/group_scales", (groups, outputs), dsl.i8)
        parts = dsl.compute(
            f"{name}/groups",
            (count, groups, outputs),
            dsl.i32,
            lambda t, g, n: dsl.sum(
                in_planes(x[t, g * group + k]) * weights[g * group + k, n], k, wrap=True
            ),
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

    def mlp(self, stream: dsl.Tensor) -> dsl.Tensor:
        sizes, number = self.sizes, self.constants.number
        x = self.normalized("mlp_norm", stream)
        gate = self.dense("gate", x, sizes.hidden_width)
        to_place = number("place/multiplier"), number("place/shift")
        shift = number("hidden/shift")
        wide = dsl.i32 if self.array_type is dsl.i16 else dsl.i16

        def activated(g: dsl.Value, drop: dsl.Operand) -> dsl.Value:
            return dsl.scale(g, self._share(g, *to_place), drop)

        if sizes.gated:
            with dsl.layer("gate"):
                active = dsl.elementwise(
                    "active", dsl.i16, lambda g: activated(g, formats.UNIT_BITS), gate
                )
            up = self.dense("up", x, sizes.hidden_width)
            with dsl.layer("up"):
                hidden = dsl.elementwise(
                    "hidden", wide, lambda u, a: dsl.scale(u, a, shift), up, active
                )
        else:
            with dsl.layer("gate"):
                hidden = dsl.elementwise("hidden", wide, lambda g: activated(g, shift), gate)
        with dsl.layer("down"):
            narrowed, peaks = self._narrowed(hidden)
        return self.dense("down", narrowed, sizes.width, dsl.i32, stream, peaks)

    def _share(self, gate: dsl.Value, multiplier: dsl.Operand, shift: dsl.Operand) -> dsl.Value:
        """The part of `gate` that the activation passes. For int16, between a table's entries."""
        arguments = np.arange(-128, 129) * (formats.GATE_REACH / 128)
        shares = gate_share(self.sizes.activation, arguments)
        knots = np.rint(np.ldexp(shares, formats.UNIT_BITS)).astype(np.int64)
        knots[:2], knots[-2:] = 0, 1 << formats.UNIT_BITS
        if self.array_type is dsl.i8:
            return dsl.lookup(knots[:-1], dsl.scale(gate, multiplier, shift), -128)
        return between(knots, dsl.scale(gate, multiplier, shift), -128)
