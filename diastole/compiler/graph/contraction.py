"""Bringing sums of products to the form that the array computes."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import combine
from diastole.compiler.graph import affine, windows
from diastole.compiler.graph.algebra import (
    add,
    factors_of_sum,
    literal,
    multiply,
    narrowest,
    saturate,
    simplify,
)
from diastole.compiler.graph.factors import Factor, Pieces, product_of
from diastole.compiler.graph.folding import (
    constant,
    fold_subexpressions,
    gathered,
    is_constant,
    listed,
)
from diastole.compiler.graph.stages import (
    Ref,
    Stage,
    dense,
    free_axes,
    ordered,
    points,
    replace,
    replace_axis,
    storage,
    substitute,
)
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

Form = tuple[list[Stage], Stage]
LONG_WINDOW = 8
LONG_ROW = 128
"""Such rows fill the lanes, so their pieces can lie row by row, and be made a band at a time."""
LONG_BAND = 512
"""From this many weights on, reversing them an element at a time costs more than a stage."""


def factors(stage: Stage, *, pieces: bool = True) -> tuple[Factor, Factor] | None:
    """The input and the weights, if the array can take the stage's reduction."""
    return product_of(stage.reductions[0], pieces=pieces) if stage.reductions else None


def has_planes(stage: Stage) -> bool:
    """Whether the stage's array form needs the second reduction, to join byte planes."""
    return any(factor.pieces is Pieces.PLANES for factor in factors(stage) or ())


def has_filters(stage: Stage) -> bool:
    """Whether the stage's weights have axes of their own, to fill the array's columns."""
    x, w = (free_axes(factor.value)[factor.value] for factor in factors(stage) or ())
    return not w <= x


def operands(stage: Stage) -> tuple[Ref, Ref]:
    """The two reads that a stage in array form multiplies."""
    first, second = stage.reductions[0].body.operands()[:2]
    if not isinstance(first, Ref) or not isinstance(second, Ref):
        raise RuntimeError(f"compiler bug: stage {stage.out.name!r} is not in array form")
    return first, second


def with_operands(stage: Stage, first: Ref, second: Ref) -> Stage:
    old = stage.reductions[0]
    new = ir.Reduce(Combine.ADD, multiply(first, second), old.axes)
    return stage.with_body(replace(stage.body, {old: new}))


def array_form(stage: Stage, *, pieces: bool = True) -> Form | None:
    """The stage as a sum of input * weights, both plain int8 reads, and the stages before it.

    Zero points leave the sum: sum((a + p)(b + q)) = sum(ab) + q sum(a) + p (sum(b) + n q).
    Halves add an axis to the sum. Planes are summed apart, and a second reduction joins them.
    """
    stage = _with_unit_weights(stage) if pieces else stage
    pair = factors(stage, pieces=pieces)
    if (
        pair is None
        or is_constant(stage.reductions[0])
        or (len(stage.pooled) > 1 and has_planes(stage))
    ):
        return None
    stage = _with_forward_reductions(stage, pair[0].value)
    first, second = factors(stage, pieces=pieces) or pair
    form = _FormBuilder(stage)
    total = form.product(first, second)
    for factor, offset in ((first, second.offset), (second, first.offset)):
        if literal(offset) != 0:
            total = add(total, multiply(form.sums(factor), offset))
    both = multiply(multiply(first.offset, second.offset), ir.Literal(points(stage.reduced)))
    body = replace(stage.body, {stage.reductions[0]: add(total, both)})
    stage = fold_subexpressions(stage.with_body(simplify(body)))
    return (form.before, stage) if factors(stage) else None


def _with_unit_weights(stage: Stage) -> Stage:
    """A long moving sum along the last axis as a filter, whose neighbours can share the array."""
    total = stage.reductions[0] if stage.reductions and stage.axes else None
    if total is None or total.op is not Combine.ADD or factors_of_sum(total):
        return stage
    last = [slide for slide in windows.slides(total.body) if stage.axes[-1] in slide.steps]
    if not last or points(set(last[0].steps).intersection(total.axes)) < LONG_WINDOW:
        return stage
    ones = gathered("ones", ir.Literal(1), total.axes)
    products = ir.Reduce(Combine.ADD, multiply(total.body, ones), total.axes)
    return stage.with_body(replace(stage.body, {total: products}))


class _FormBuilder:
    """Stores what the array form of one stage reads."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.before: list[Stage] = []
        self.reads: dict[Factor, Ref] = {}

    def product(self, *pair: Factor) -> ir.Expr:
        reduced, planes = list(self.stage.reduced), []
        for factor in pair:
            value, piece = factor.value, ir.Axis(2, factor.pieces.name.lower())
            match factor.pieces:
                case Pieces.WHOLE if isinstance(value, Ref) and self._is_plain(value, pair[0]):
                    self.reads[factor] = value
                case Pieces.WHOLE:
                    self.reads[factor] = self._int8(value, [])
                case Pieces.HALVES:
                    half = _shifted(add(value, listed([0, 1], [piece])), ir.Literal(1))
                    self.reads[factor] = self._int8(half, [piece])
                    reduced.insert(0, piece)
                case Pieces.PLANES:
                    self.reads[factor] = self._int8(_plane(value, piece), [piece])
                    planes.append(piece)
        a, b = (self.reads[factor] for factor in pair)
        total = ir.Reduce(Combine.ADD, multiply(a, b), tuple(reduced))
        if not planes:
            return total
        worth = functools.reduce(np.multiply.outer, [np.array([1, 256])] * len(planes))
        return ir.Reduce(Combine.ADD, multiply(total, listed(worth, planes)), tuple(planes))

    def _is_plain(self, ref: Ref, first: Factor) -> bool:
        """Whether the array can read it as it lies. A single filter's band has no other padding."""
        band = ref is not first.value and ref.guards and not has_filters(self.stage)
        return ref.tensor.dtype is ir.DType.I8 and not band

    def sums(self, factor: Factor) -> Ref:
        value = self.reads[factor] if factor.pieces is Pieces.WHOLE else factor.value
        body = ir.Reduce(Combine.ADD, value, self.stage.reduced)
        return self._stored("sums", body, ordered(body, free_axes(body)[body]), narrowest(body))

    def _int8(self, value: ir.Expr, pieces: Sequence[ir.Axis]) -> Ref:
        """`value` stored once for each element, however many windows overlap there."""
        slides = windows.slides(value)
        body = simplify(saturate(windows.over_elements(value, slides), ir.DType.I8))
        others = ordered(body, free_axes(body)[body].difference(pieces))
        outer = 1 if points(others[1:]) >= LONG_ROW else 0
        axes = (*others[:outer], *pieces, *others[outer:])
        return windows.over_windows(self._stored("int8", body, axes, ir.DType.I8), slides)

    def _stored(
        self, suffix: str, body: ir.Expr, axes: tuple[ir.Axis, ...], dtype: ir.DType
    ) -> Ref:
        stage, name = self.stage, f"{self.stage.out.name}.{suffix}"
        if is_constant(body):
            return dense(constant(name, body, axes, dtype), axes)
        out = storage(name, axes, dtype)
        made = Stage(out, axes, body, stage.layers[:1], f"{stage.name}.{suffix}")
        self.before += windows.separated(fold_subexpressions(made))
        return dense(out, axes)


def _shifted(value: ir.Expr, bits: ir.Expr) -> ir.Expr:
    return ir.Scale(value, ir.Literal(1), bits, Rounding.FLOOR)


def _plane(value: ir.Expr, plane: ir.Axis) -> ir.Expr:
    """The low and the high int8 of `value`, in a form that takes one pass of the lanes."""
    masked = ir.Binary(Alu.AND, add(value, ir.Literal(128)), listed([255, -256], [plane]))
    return add(_shifted(masked, listed([0, 8], [plane])), listed([-128, 0], [plane]))


def _with_forward_reductions(stage: Stage, value: ir.Expr) -> Stage:
    """Reverse the reduced axes along which the input runs backwards, as in a true convolution."""
    refs = [node for node in ir.walk(value) if isinstance(node, Ref)]
    strides = refs[0].strides if len(refs) == 1 else {}
    backwards = {
        axis: combine([(affine.of(axis), -1)], axis.extent - 1)
        for axis in stage.reduced
        if strides.get(axis, 0) < 0
    }
    return stage.with_body(substitute(stage.body, backwards)) if backwards else stage


def side_by_side(stage: Stage, axis: ir.Axis, factor: int) -> tuple[Stage, ir.Axis]:
    """Compute `factor` neighbours along an axis of the input at once, in the array's columns.

    The weights are repeated, shifted, for each neighbour: a banded (Toeplitz) matrix
    where `axis` slides a window, and a block-diagonal one elsewhere. Gives the neighbours' axis.
    """
    stage, inner = stage.split(axis, factor)
    x, w = operands(stage)
    known = is_constant(w)
    w = gathered(w.tensor.name, w, w.axes) if known else w
    window, step = _window_of(x, inner, stage.reduced)
    wide = ir.Axis(abs(step) * (factor - 1) + window.extent, window.name)
    place = affine.shifted(affine.of(wide), min(step, 0) * (factor - 1))
    tap = combine([(place, 1), (affine.of(inner), -step)])
    if window.extent > 1:
        x = x.substitute({inner: ir.Index(), window: place})
        reduced = replace_axis(stage.reduced, window, [wide])
    else:
        x, reduced = x.substitute({inner: affine.of(wide)}), (wide, *stage.reduced)
    banded = dataclasses.replace(w.substitute({window: tap}), guards=((tap, window.extent),))
    product = multiply(x, gathered(w.tensor.name, banded, banded.axes) if known else banded)
    body = replace(stage.body, {stage.reductions[0]: ir.Reduce(Combine.ADD, product, reduced)})
    return stage.with_body(body), inner


def with_stored_band(stage: Stage, neighbours: ir.Axis) -> Form:
    """A stage from `side_by_side`, reading weights that vary from one padded copy of them.

    The copy runs the way that the neighbours do, so every row of the band is a part of it.
    """
    x, w = operands(stage)
    for slide in [] if is_constant(w) else windows.slides(w):
        if abs(slide.steps.get(neighbours, 0)) == 1:
            forwards = [slide if slide.steps[neighbours] > 0 else slide.reversed()]
            body = windows.over_elements(w, forwards)
            others = [axis for axis in w.axes if axis not in slide.steps]
            columns = [axis for axis in stage.axes if axis in others and axis not in x.axes]
            axes = (*(axis for axis in others if axis not in columns), slide.axis, *columns)
            out = storage(f"{w.tensor.name}.band", axes, ir.DType.I8)
            copy = Stage(out, axes, body, stage.layers[:1], f"{stage.name}.band")
            read = windows.over_windows(copy.target, forwards)
            return _padded_last(copy, slide.axis), with_operands(stage, x, read)
    return [], stage


def _padded_last(copy: Stage, axis: ir.Axis) -> list[Stage]:
    """A copy that reverses and pads a long axis as two, since only a plain reversal is fast."""
    (ref,) = copy.refs
    (index, count), *others = ref.guards
    if others or index.terms != ((axis, -1),) or count < LONG_BAND:
        return [copy]
    first, real = index.offset - count + 1, ir.Axis(count, axis.name)
    axes = replace_axis(copy.axes, axis, [real])
    body = ref.substitute({axis: affine.shifted(affine.of(real), first)})
    turned = dataclasses.replace(
        copy, out=storage(copy.out.name, axes, ir.DType.I8), axes=axes, body=body
    )
    place = affine.shifted(affine.of(axis), -first)
    padded = dataclasses.replace(turned.target.substitute({real: place}), guards=((place, count),))
    return [turned, copy.with_body(padded)]


def _window_of(x: Ref, axis: ir.Axis, reduced: tuple[ir.Axis, ...]) -> tuple[ir.Axis, int]:
    """The reduced axis that `axis` slides along and its step, or a unit axis if there is none."""
    forms = [x.strides, *(affine.coefficients(index) for index, _ in x.guards)]
    for window in reduced:
        step = x.strides.get(axis, 0) // x.strides[window] if window in x.strides else 0
        slides = all(form.get(axis, 0) == step * form.get(window, 0) for form in forms)
        if slides and 0 < abs(step) <= window.extent:
            return window, step
    return ir.Axis(1), 1
