"""Recognize what exporters write in pieces: normalizations, attention masks and activations."""

import itertools

import numpy as np

from diastole.compiler.importers.floating import masks, ops, recipes
from diastole.compiler.importers.floating.graph import Builder, Graph, Value, in_order
from diastole.compiler.importers.floating.ops import Array

_MAX_FUSED = 48


def recognize(graph: Graph) -> Graph:
    # Normalizations and masks come first: both hold pieces that would otherwise become tables.
    graph = graph.rewritten(_normalization)
    graph = graph.rewritten(masks.Masks().rewrite)
    return graph.rewritten(_Tables().rewrite)


def _normalization(value: Value) -> Value:
    """`x` over the root of its own sum of squares, however the factors are ordered."""
    b = Builder(value.layer)
    if value.applies("add"):
        return _distributed_normalization(b, value) or value
    if value.applies("sub"):
        return _variance_from_moments(b, value) or value
    if not value.applies("mul", "div"):
        return value
    left, right = value.inputs
    forms = [(left, right, -1.0)] if value.applies("div") else [(left, right, 1), (right, left, 1)]
    return next(filter(None, (_normalized(b, *form) for form in forms)), value)


def _normalized(b: Builder, x: Value, factor: Value, exponent: float) -> Value | None:
    """`x * factor ** exponent` as a normalization, if it is one."""
    if factor.applies("mul") and exponent == 1:
        for weights, rest in itertools.permutations(factor.inputs):
            if weights.is_constant and (found := _normalized(b, x, rest, exponent)):
                return b.mul(found, weights)
    match _inverse_length(factor, exponent):
        case (squared, op, gain) if _same(squared, x):
            return b.mul(b.node(op, x), gain)
    return None


def _distributed_normalization(b: Builder, value: Value) -> Value | None:
    """Keras writes `(x - mean) * factor + shift` as `x * factor + (shift - mean * factor)`."""
    scaled, rest = value.inputs
    if not (scaled.applies("mul") and rest.applies("sub") and rest.inputs[1].applies("mul")):
        return None
    (x, factor), (mean, again) = scaled.inputs, rest.inputs[1].inputs
    found = _normalized(b, b.sub(x, mean), factor, 1) if factor is again else None
    return found and b.add(found, rest.inputs[0])


def _variance_from_moments(b: Builder, value: Value) -> Value | None:
    """Flax writes `mean(x * x) - mean(x) ** 2`, a small difference of large rounded numbers."""
    second, squared = value.inputs
    if not _is_square(squared):
        return None
    mean = squared.inputs[0]
    match _averaged(second), _averaged(mean):
        case (square, axes), (x, same_axes) if axes == same_axes and _same(square, b.mul(x, x)):
            if _is_centered(x, axes):
                return second  # Keras corrects by a mean that is zero but for rounding.
            centered = b.sub(x, mean)
            return recipes.reduce(b, "mean", b.mul(centered, centered), axes)
    return None


def _is_centered(value: Value, axes: ops.Shape) -> bool:
    return value.applies("sub") and _averaged(value.inputs[1]) == (value.inputs[0], axes)


def _averaged(value: Value) -> tuple[Value, ops.Shape] | None:
    """What `value` is the mean of, and along which axes."""
    if not value.applies("mul"):
        return None
    total, factor = value.inputs
    if not (isinstance(total.op, ops.Reduce) and total.op.kind == "sum"):
        return None
    x = total.inputs[0]
    return (x, total.op.axes) if factor.scalar == total.size / x.size else None


def _inverse_length(value: Value, exponent: float) -> tuple[Value, ops.Normalize, float] | None:
    """`x`, the operator and the gain, if `value ** exponent` is `gain / sqrt(sum(x * x) + e)`."""
    gain, epsilon, rank = 1.0, 0.0, value.rank
    for _ in range(10):
        if isinstance(value.op, ops.Reduce):
            break
        number = next((x.scalar for x in value.inputs if x.scalar is not None), None)
        if value.applies("sqrt") and not epsilon:
            exponent /= 2
        elif value.applies("div") and value.inputs[0].scalar == 1 and not epsilon:
            exponent = -exponent
        elif value.applies("mul") and number is not None and 1e-30 < number < 1e30:
            gain, epsilon = gain * number**exponent, epsilon / number ** (-2 * exponent)
        elif value.applies("add", "max") and number is not None and 0 <= number < 1e30:
            # A floor under the length, or a term added to it, only guards against zero.
            exact = value.applies("add") and exponent == -0.5
            if exponent > 0 or (not exact and number > 1e-5):
                return None
            epsilon += number ** (-2 * exponent)
        elif not isinstance(value.op, ops.Broadcast):
            return None
        value = next(x for x in value.inputs if not x.is_constant)
    if not (isinstance(value.op, ops.Reduce) and value.op.kind == "sum" and exponent == -0.5):
        return None
    square = value.inputs[0]
    if _is_square(square) and square.rank == rank:
        return square.inputs[0], ops.Normalize(value.op.axes, epsilon), gain
    return None


def _is_square(value: Value) -> bool:
    return value.applies("mul") and _same(value.inputs[0], value.inputs[1])


def _same(a: Value, b: Value, depth: int = 3) -> bool:
    """Whether two values are one, or the same few operators repeated."""
    if a is b or (a.scalar is not None and a.scalar == b.scalar):
        return True
    alike = a.op == b.op or (isinstance(a.op, ops.Apply) and b.applies(a.op.name))
    if not (depth and alike and (a.applies(*ops.ARITHMETIC) or isinstance(a.op, ops.Reduce))):
        return False
    return all(_same(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True))


class _Tables:
    """Fuses any formula of one value and scalars into one function, which becomes one table.

    That covers GELU in its `erf` and `tanh` spellings, SiLU, Mish, hard-swish and the rest without
    knowing any of them.
    """

    def __init__(self) -> None:
        self._lineage: dict[Value, tuple[Value, ...]] = {}
        """The values that each one is such a formula of, furthest first and itself last."""
        self._steps: dict[Value, int] = {}
        """For a fused value, how many operators its formula runs, nested formulas included."""
        self._counters: set[Value] = set()
        """Whole numbers made from a state. Their arithmetic is exact, which a table is not."""

    def rewrite(self, value: Value) -> Value:
        varying = [x for x in dict.fromkeys(value.inputs) if x.scalar is None]
        is_counter = isinstance(value.op, ops.Carried) and value.op.integer_type is not None
        counts = value.applies(*ops.ARITHMETIC) and self._counters.issuperset(varying)
        if is_counter or (counts and not value.applies("div")):
            self._counters.add(value)
            return value
        if not isinstance(value.op, ops.Apply) or any(x.is_constant for x in varying):
            return value
        lineages = [self._lineage.get(x, (x,)) for x in varying]
        shared = [x for x in lineages[0] if all(x in lineage for lineage in lineages)]
        if not shared or shared[-1].shape != value.shape or len(shared) > _MAX_FUSED:
            return value
        # A chain of scalings and clamps is free as it stands, and a square is an exact product.
        simple = value.applies("add", "sub", "mul", "max", "min", *ops.COMPARISONS) or (
            value.applies("div") and value.inputs[1].is_constant
        )
        source = shared[-1]
        fused = next((x for x in shared if x in self._steps), None)
        if simple and len(varying) == 1 and fused is None:
            self._lineage[value] = (*shared, value)
            return value
        if fused is not None:
            source = fused.inputs[0]
        pieces = in_order([value], stop=source)
        steps = sum(self._steps.get(piece, 1) for piece in pieces if piece is not source)
        if steps > 2 * _MAX_FUSED or value.applies(*ops.COMPARISONS):
            return value
        alone = value.inputs == (source,)
        op = value.op if alone else ops.Apply("table", _Formula(pieces, source))
        result = Value(op, (source,), value.shape, value.layer)
        self._steps[result] = steps
        self._lineage[result] = (*shared[: shared.index(source) + 1], result)
        return result


class _Formula:
    """The last of `pieces` as a function of `source`."""

    def __init__(self, pieces: list[Value], source: Value) -> None:
        self._pieces, self._source = pieces, source

    def __call__(self, x: Array) -> Array:
        known: dict[Value, Array] = {self._source: x}
        for piece in self._pieces:
            if piece.scalar is not None:
                known[piece] = np.asarray(piece.scalar, x.dtype)
            elif piece not in known:
                result = piece.op.evaluate(*(known[operand] for operand in piece.inputs))
                known[piece] = np.asarray(result, x.dtype)
        return known[self._pieces[-1]]
