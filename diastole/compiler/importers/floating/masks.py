"""Find the values with a few possible numbers, and move attention masks into their softmax."""

import itertools
import math
from dataclasses import replace
from functools import reduce

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Builder, Graph, Value, constant
from diastole.compiler.importers.floating.ops import Array

MAX_LEVELS = 6
"""A value with at most this many possible numbers is a mask or a flag, and is kept exact."""
_LEAST_GAIN = 1 / 32
"""A mask that is scaled by this much before its softmax still switches elements off."""
_FLAG_TYPES = ("bool", "int32", "int64")
MASK_DEPTH = 100.0
"""How far below the other scores a mask that is not a flag is held, where it switches one off."""
_SEARCH_DEPTH = 6
_FILLED = -1e9
"""A mask of this much makes scores tie, as filling them with any one number does."""


def is_flag(value: Value) -> bool:
    """Whether a value comes from the host in one of the types that masks of 0 and 1 have."""
    return isinstance(value.op, ops.Source | ops.Hosted) and value.op.dtype in _FLAG_TYPES


def mask_sources(graph: Graph) -> list[Value]:
    """The flags from the host that reach a softmax's scores, each switching many of them."""
    reached: dict[Value, Value] = {}
    compared: set[Value] = set()
    for value in reversed(graph.values):
        if isinstance(value.op, ops.Softmax):
            reached |= dict.fromkeys(value.inputs, value)
        elif value in reached and isinstance(value.op, (ops.Move, *ops.ELEMENTWISE)):
            orders = value.applies("less", "less_equal")
            # Integers that are compared with positions, or after arithmetic, are lengths.
            with_positions = orders and all(x.scalar is None for x in value.inputs)
            if with_positions or (value in compared and value.applies("add", "sub")):
                continue
            reached |= dict.fromkeys(value.inputs, reached[value])
            if orders or value in compared:
                compared.update(value.inputs)
    return [
        value
        for value, softmax in reached.items()
        if is_flag(value) and (len(softmax.inputs) > 1 or value.size < softmax.size)
    ]


def score_terms(graph: Graph) -> set[Value]:
    """A softmax's scores, and what is added, chosen or moved to make them."""
    found: set[Value] = set()
    for value in reversed(graph.values):
        passes_on = isinstance(value.op, ops.Move | ops.Concat) or value.applies(
            "add", "where", "max"
        )
        if isinstance(value.op, ops.Softmax):
            found.add(value.inputs[0])
        elif value in found and passes_on:
            found.update(value.inputs)
    return found


def few_levels(value: Value) -> Array | None:
    """The distinct numbers in a constant, if they are few."""
    data = ops.compact(value.data)
    if np.unique(data.flat[:64]).size > MAX_LEVELS:
        return None
    levels = np.unique(data).astype(np.float64)
    return levels if levels.size <= MAX_LEVELS else None


def combinations(op: ops.Op, levels: list[Array]) -> Array:
    """An elementwise operator on every choice of its operands' levels, the last varying fastest."""
    with np.errstate(all="ignore"):
        results = op.evaluate(*np.array(list(itertools.product(*levels))).T).astype(np.float64)
        overflows = np.isinf(results.astype(np.float32))
    return np.where(overflows, np.copysign(np.inf, results), np.nan_to_num(results))


class Masks:
    """Separates what is added to scores, or selected in their place, to switch them off."""

    def __init__(self) -> None:
        self._levels: dict[Value, Array | None] = {}

    def rewrite(self, value: Value) -> Value:
        if not isinstance(value.op, ops.Softmax):
            return value
        scores, mask = self._separated(Builder(value.layer), value.inputs[0], _SEARCH_DEPTH)
        if mask is None or scores.shape != value.shape:
            return value
        return replace(value, inputs=(scores, mask))

    def levels(self, value: Value, depth: int = 32) -> Array | None:
        """The numbers that `value` can hold, if they are known and few."""
        if value not in self._levels:
            self._levels[value] = self._find_levels(value, depth) if depth else None
        return self._levels[value]

    def _separated(self, b: Builder, value: Value, depth: int) -> tuple[Value, Value | None]:
        """Scores and a mask whose sum is `value`; or `value` alone, if it holds no mask."""
        if value.is_constant:
            return _separated_constant(value)
        if not depth:
            return value, None
        if value.applies("add", "sub"):
            return self._separated_sum(b, value, depth)
        if value.applies("where"):
            return self._separated_choice(b, value, depth)
        if not (isinstance(value.op, ops.Reshape) or value.applies("mul", "div", "max")):
            return value, None
        source = value.inputs[0]
        scores, mask = self._separated(b, source, depth - 1)
        if mask is None:
            return value, None
        if isinstance(value.op, ops.Reshape):
            scores, mask = (b.broadcast(x, source.shape) for x in (scores, mask))
            return b.reshape(scores, value.shape), b.reshape(mask, value.shape)
        number = value.inputs[1].scalar or 0
        if value.applies("max") and number <= ops.MASKED:
            return scores, b.apply("max", mask, min(number, _FILLED))
        factor = 1 / number if number and value.applies("div") else number
        if value.applies("mul", "div") and factor >= _LEAST_GAIN:
            return b.mul(scores, factor), b.mul(mask, factor)
        return value, None

    def _separated_sum(self, b: Builder, value: Value, depth: int) -> tuple[Value, Value | None]:
        """Either side may be a mask, or hold one: T5 and ALiBi add theirs to a position bias."""
        left, right = value.inputs
        scores, masks = [], []
        for side in (left, b.mul(right, -1) if value.applies("sub") else right):
            if self._is_mask(side):
                masks.append(side)
                continue
            own, mask = self._separated(b, side, depth - 1)
            scores.append(own)
            masks += [mask] if mask else []
        if not (scores and masks):
            return value, None
        return reduce(b.add, scores), reduce(b.add, masks)

    def _separated_choice(self, b: Builder, value: Value, depth: int) -> tuple[Value, Value | None]:
        condition, chosen, otherwise = value.inputs
        if self.levels(condition) is None:
            condition, chosen, otherwise = b.apply("equal", condition, 0.0), otherwise, chosen
        if (fill := otherwise.scalar or 0) <= ops.MASKED:
            scores, mask = self._separated(b, chosen, depth - 1)
            return scores, b.apply("where", condition, mask or 0.0, min(fill, _FILLED))
        if (fill := chosen.scalar or 0) <= ops.MASKED:
            scores, mask = self._separated(b, otherwise, depth - 1)
            return scores, b.apply("where", condition, min(fill, _FILLED), mask or 0.0)
        return value, None

    def _is_mask(self, value: Value) -> bool:
        levels = self.levels(value)
        return levels is not None and bool(((levels == 0) | (levels <= ops.MASKED)).all())

    def _find_levels(self, value: Value, depth: int) -> Array | None:
        if value.is_constant:
            return few_levels(value)
        if is_flag(value) or value.applies(*ops.COMPARISONS):
            return np.array([0.0, 1.0])
        if not isinstance(value.op, ops.Apply | ops.Move):
            return None
        found = [self.levels(operand, depth - 1) for operand in value.inputs]
        known = [levels for levels in found if levels is not None]
        if len(known) < len(found) or math.prod(map(len, known)) > 256:
            return None
        if isinstance(value.op, ops.Move):
            return known[0]
        levels = np.unique(combinations(value.op, known))
        return levels if levels.size <= MAX_LEVELS else None


def _separated_constant(value: Value) -> tuple[Value, Value | None]:
    data = ops.compact(value.data)
    off = data <= ops.MASKED
    if not off.any():
        return value, None
    bias = np.broadcast_to(np.where(off, 0, data), value.shape)
    return constant(bias), constant(np.where(off, data[off].max(), 0))
