"""Elementwise operators on integer forms: arithmetic, comparisons, tables and quantizers."""

import math
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import flags, kernels, linear, ops, tables
from diastole.compiler.importers.floating.boundary import WHOLE_NUMBERS
from diastole.compiler.importers.floating.flags import Flags
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.integers import IntegerForms
from diastole.compiler.importers.floating.linear import Linear, Stored

_MOST_TERMS = 4
_FRACTION_BITS = 14
"""How finely a value is worked out before a quantizer's own way of rounding applies."""


def apply(forms: IntegerForms, value: Value, op: ops.Apply) -> Linear | Stored | Flags:
    if found := _on_flags(forms, value):
        return found
    if op.name == "where":
        return _where(forms, value)
    if op.name not in ops.ARITHMETIC:
        return _table(forms, value, op)
    if op.name in ops.COMPARISONS:
        return _compare(forms, value, op.name)
    result = _arithmetic(forms, value, op.name, *value.inputs)
    return replace(result, shape=value.shape, layer=result.layer or value.layer)


def quantize(forms: IntegerForms, value: Value, op: ops.Quantize) -> Stored:
    scale, zero = (linear.of_constant(operand.data) for operand in value.inputs[1:])
    steps = _affine(forms, value.inputs[0], 1 / scale.offset, zero)
    grid = WHOLE_NUMBERS[op.dtype]
    low, high = op.limits or (-math.inf, math.inf)
    if op.rounding and _depends_on_rounding(steps, op.rounding):
        fine = dsl.Quantization(2.0**-_FRACTION_BITS, 0, dsl.i32)
        inside = steps.clamp(*(op.limits or linear.span_of(grid)))
        tensor = forms.rounded(value, inside, fine).tensor
        whole = kernels.rounded(f"{value.layer}/rounded", tensor, _FRACTION_BITS, op.rounding)
        return forms.rounded(value, linear.of_sums(whole, 1.0, 1 << 16), grid)
    return forms.rounded(value, steps.clamp(low, high), grid)


def _depends_on_rounding(steps: Linear, rounding: str) -> bool:
    """False if `steps` is whole already, or if only ties matter and they are very rare.

    They are common where scales are powers of two, as in networks that are trained for FPGAs.
    """
    scales = np.concatenate([term.scale.ravel() for term in steps.terms])

    def are_multiples(numbers: ops.Array, unit: float) -> bool:
        return bool(np.allclose(numbers / unit, np.rint(numbers / unit), rtol=1e-7, atol=0))

    if are_multiples(np.append(scales, steps.offset), 1):
        return False
    return not rounding.startswith("half") or are_multiples(scales, 2.0**-10)


def dequantize(forms: IntegerForms, value: Value) -> Linear:
    scale, zero = (linear.of_constant(operand.data) for operand in value.inputs[1:])
    return _affine(forms, value.inputs[0], scale.offset, zero.times(-scale.offset))


def _on_flags(forms: IntegerForms, value: Value) -> Flags | None:
    computed_first = sorted(value.inputs, key=lambda x: x.is_constant)
    if not all(forms.flags(x) for x in computed_first):
        return None
    operands = [found for x in value.inputs if (found := forms.flags(x))]
    return flags.combine(value.layer, value.op, operands)


def _affine(forms: IntegerForms, x: Value, factor: ops.Array, addend: Linear) -> Linear:
    """`x * factor + addend`, for constants."""
    uniform = not np.ptp(factor) and not np.ptp(addend.offset) and factor.flat[0] > 0
    return (forms.real(x) if uniform else forms.unclamped(x)).times(factor).plus(addend)


def _arithmetic(forms: IntegerForms, value: Value, name: str, a: Value, b: Value) -> Linear:
    if a.is_constant and name not in ("sub", "div"):
        a, b = b, a
    if name in ("add", "sub"):
        sign = 1.0 if name == "add" else -1.0
        if b.is_constant:
            return _affine(forms, a, np.ones(()), forms.real(b).times(np.asarray(sign)))
        return _sum(forms, value, a, b, sign)
    if b.is_constant and name in ("mul", "div"):
        factor = forms.real(b).offset
        return _affine(forms, a, factor if name == "mul" else 1 / factor, Linear((), ()))
    if name == "mul":
        return kernels.product(value.layer, forms.at_full_width(a), forms.at_full_width(b))
    if name == "div":
        return kernels.quotient(value.layer, forms.stored(a), forms.stored(b))
    if (bound := b.scalar) is not None:
        ops.require(not math.isnan(bound), "it clamps to NaN")
        ends = (bound, math.inf) if name == "max" else (-math.inf, bound)
        return forms.real(a).clamp(*ends)
    left, right = forms.together(value, (a, b))
    choose = dsl.maximum if name == "max" else dsl.minimum
    chosen = dsl.elementwise(value.layer, left.grid.dtype, choose, left.tensor, right.tensor)
    return Stored(chosen, left.grid).linear()


def _sum(forms: IntegerForms, value: Value, a: Value, b: Value, sign: float) -> Linear:
    left, right = forms.unclamped(a), forms.unclamped(b)
    # Sums are rounded where they are made, so only one operand may still be accumulating. With
    # int16 activations both may, since a sum of squares needs twice the bits of its root.
    both_accumulate = left.accumulated and right.accumulated and not forms.grids.all_wide
    if len(right.terms) > _MOST_TERMS // 2 or both_accumulate:
        right = forms.at_full_width(b).linear()
    if len(left.terms) + len(right.terms) > _MOST_TERMS:
        left = forms.at_full_width(a).linear()
    total = left.plus(right.times(np.asarray(sign)))
    return total if total.accumulated else replace(total, layer=value.layer)


def _compare(forms: IntegerForms, value: Value, name: str) -> Flags:
    difference = _sum(forms, value, value.inputs[0], value.inputs[1], -1.0)
    reach = max(map(abs, difference.bounds()))
    grid = linear.grid_for((0, 2 * reach), dsl.i32)
    steps = linear.store(f"{value.layer}/difference", difference, grid).tensor
    # Each term was rounded, so operands that are equal may come out a few steps apart.
    slack = 16

    def test(d: dsl.Value) -> dsl.Value:
        return abs(d) <= slack if name == "equal" else d <= (-slack if name == "less" else slack)

    return Flags(dsl.elementwise(value.layer, dsl.i8, test, steps), flags.BINARY)


def _where(forms: IntegerForms, value: Value) -> Linear:
    condition = forms.truth(value.inputs[0])
    a, b = forms.together(value, value.inputs[1:])
    chosen = dsl.elementwise(value.layer, a.grid.dtype, dsl.select, condition, a.tensor, b.tensor)
    return replace(Stored(chosen, a.grid).linear(), shape=value.shape)


def _table(forms: IntegerForms, value: Value, op: ops.Apply) -> Linear | Stored:
    (x,) = (operand for operand in dict.fromkeys(value.inputs) if operand.scalar is None)

    def function(reals: ops.Array) -> ops.Array:
        return op.function(*(reals if v is x else v.scalar for v in value.inputs))

    grids, real = forms.grids, forms.real(x)
    wide = grids.dtype(value) is not dsl.i8
    if (grid := real.grid()) and grid.dtype is dsl.i8:
        out = grids.grid(value, tables.image_of(function, real.bounds()))
        return tables.table(value.layer, function, forms.stored(x), out)
    if wide and not grids.asked(value) and op.name == "tanh":
        return tables.hyperbolic_tangent(value.layer, real)
    if wide and not grids.asked(value) and op.name == "sigmoid":
        half = np.asarray(0.5)
        tangent = tables.hyperbolic_tangent(value.layer, real.times(half))
        return tangent.times(half).plus(Linear((), (), half))
    span = grids.span(x, forms.bounds(real), wide=wide)
    out = grids.grid(value, tables.image_of(function, span))
    span = tables.varying_part(function, span, out)
    if wide or grids.asked(value):
        return tables.interpolated(value.layer, function, real, span, out)
    grid = linear.grid_for(span, dsl.i8)
    grids.note_choice(x, grid)
    return tables.table(value.layer, function, forms.rounded(x, real, grid), out)
