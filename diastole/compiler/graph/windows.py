"""Overlapping windows: doing once for each element what they would do once for each tap."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import combine, interval
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import narrowest
from diastole.compiler.graph.stages import (
    Ref,
    Stage,
    dense,
    free_axes,
    ordered,
    points,
    replace,
    storage,
    transform,
)

STAGE_WORK = 2000
"""About what one more stage costs, in operations on one element."""


class Slide(NamedTuple):
    """Axes on which an expression depends only through one sum of them, such as `2 p + r`."""

    steps: dict[ir.Axis, int]
    axis: ir.Axis
    """Runs over the values of the sum."""
    first: int
    """The least of those."""

    @property
    def place(self) -> ir.Index:
        """`axis` in terms of the axes that it replaces."""
        return ir.Index(tuple(self.steps.items()), -self.first)

    def reversed(self) -> "Slide":
        """The same with `axis` running the other way."""
        steps = {axis: -step for axis, step in self.steps.items()}
        return Slide(steps, self.axis, 1 - self.first - self.axis.extent)


def slides(root: ir.Expr) -> list[Slide]:
    """The sums that take fewer values than their axes have points, outermost in memory first."""
    refs = [node for node in ir.walk(root) if isinstance(node, Ref)]
    indices = (index for ref in refs for index in (*ref.indices, *(g for g, _ in ref.guards)))
    forms = [affine.coefficients(index) for index in indices]
    directions: dict[tuple[int, ...], dict[ir.Axis, int]] = {}
    for axis in ordered(root, free_axes(root)[root]):
        factors = [form.get(axis, 0) for form in forms]
        step = math.gcd(*factors) * (1 if next(filter(None, factors)) > 0 else -1)
        directions.setdefault(tuple(factor // step for factor in factors), {})[axis] = step
    found = []
    for steps in directions.values():
        common = math.gcd(*steps.values())
        least = {axis: step // common for axis, step in steps.items()}
        low, high = interval(ir.Index(tuple(least.items())))
        if high - low + 1 < points(steps):
            found.append(Slide(least, ir.Axis(high - low + 1, next(iter(steps)).name), low))
    return found


def over_elements(root: ir.Expr, some: Sequence[Slide]) -> ir.Expr:
    """`root` in terms of each slide's own axis."""

    def rewritten(index: ir.Index) -> ir.Index:
        for slide in some:
            axis, step = next(iter(slide.steps.items()))
            factor = affine.coefficients(index).get(axis, 0) // step
            index = combine([(index, 1), (slide.place, -factor), (affine.of(slide.axis), factor)])
        return index

    def change(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, Ref):
            return node
        guards = tuple((rewritten(index), bound) for index, bound in node.guards)
        return dataclasses.replace(node, indices=tuple(map(rewritten, node.indices)), guards=guards)

    return transform(root, change) if some else root


def over_windows(ref: Ref, some: Sequence[Slide]) -> Ref:
    """A read in terms of the slides' own axes, in terms of those that they replaced."""
    return ref.substitute({slide.axis: slide.place for slide in some})


def separated(stage: Stage) -> list[Stage]:
    """A reduction over windows as several, one side at a time, where that halves its work."""
    if not stage.reductions:
        return [stage]
    whole = stage.reductions[0]
    sliding = [slide for slide in slides(whole.body) if len(slide.steps.keys() & whole.axes) == 1]
    operations = max(1, sum(1 for node in ir.walk(whole.body) if node.operands()))
    least, best = points((*stage.free[whole], *whole.axes)) * operations / 2, None
    for count in range(1, len(sliding) + 1):
        some = sliding[:count]
        taps = tuple(axis for axis in whole.axes if any(axis in slide.steps for slide in some))
        rest = tuple(axis for axis in whole.axes if axis not in taps)
        body = over_elements(whole.body, some)
        body = ir.Reduce(whole.op, body, rest) if rest else body
        axes, dtype = ordered(body, free_axes(body)[body]), narrowest(body)
        work = STAGE_WORK + points(axes) * (points(rest) * operations + dtype.size_bytes)
        work += points((*stage.free[whole], *taps))
        if work < least:
            name = f"{stage.name or stage.layers[0]}.windows"
            inner = Stage(storage(name, axes, dtype), axes, body, stage.layers[:1], name)
            outer = ir.Reduce(whole.op, over_windows(dense(inner.out, axes), some), taps)
            least, best = work, (inner, stage.with_body(replace(stage.body, {whole: outer})))
    return [*separated(best[0]), *separated(best[1])] if best else [stage]
