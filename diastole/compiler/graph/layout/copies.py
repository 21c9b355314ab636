"""The ways to copy elements into another order.

The transposer turns blocks of bytes, and wide elements as planes of bytes. The array does the rest:
with ones and zeros as its weights it picks, repeats, reverses and interleaves nearby bytes.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import axes_of, combine
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import multiply
from diastole.compiler.graph.chains import is_even, runs_along
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.layout import words
from diastole.compiler.graph.layout.array import orientations
from diastole.compiler.graph.layout.choice import (
    Choice,
    Engine,
    chain_from,
    cut_evenly,
    steps,
)
from diastole.compiler.graph.layout.vector import word_choice
from diastole.compiler.graph.stages import Ref, Stage, dense, points
from diastole.dsa.isa import Combine

MOST_SHUFFLED_TILES = 4
"""A shuffle's group of results spans at most this many times the array's columns."""
MOST_SHUFFLE_PASSES = 64


def copy_choices(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """Besides those of the lanes."""
    source = stage.body
    if not isinstance(source, Ref) or source.packable or not stage.axes:
        return
    if stage.target.strides[stage.axes[-1]] != 1:
        return
    if datapath.shuffles:
        stage = _reading_forwards(stage)
        source = stage.refs[0]
    if source.dtype is stage.target.dtype is ir.DType.I8:
        yield from _transposed(datapath, stage, source)
    if not datapath.shuffles:
        return
    last = stage.axes[-1]
    if runs_along(source, last, (1,)) and last.extent >= datapath.lanes:
        return
    if source.dtype is ir.DType.I8 and source.dtype.low <= source.pad <= source.dtype.high:
        yield from _shuffled(datapath, _merged(stage))
    elif source.dtype is stage.target.dtype and not source.guards:
        in_bytes = _in_bytes(stage, source)
        yield from _shuffled(datapath, _merged(in_bytes))
        turns = abs(source.strides.get(last, 0)) > 1 and 1 in source.strides.values()
        if turns and (joined := words.written_in_words(in_bytes, last)):
            yield word_choice(datapath, joined, last)


def _reading_forwards(stage: Stage) -> Stage:
    """The copy with an outer axis reversed, if it reads neighbours backwards."""
    source = stage.refs[0]
    for axis in stage.axes[:-1]:
        if source.strides.get(axis) == -1:
            backwards = {axis: combine([(affine.of(axis), -1)], axis.extent - 1)}
            body, view = source.substitute(backwards), stage.target.substitute(backwards)
            return dataclasses.replace(stage, body=body, view=view)
    return stage


def _transposed(datapath: Datapath, stage: Stage, source: Ref) -> Iterator[Choice]:
    across = next((axis for axis, stride in source.strides.items() if stride == 1), None)
    down, lanes = stage.axes[-1], datapath.lanes
    if across is None or across is down or source.guards:
        return
    sides = [points(chain_from(datapath, stage, axis, lanes)) for axis in (across, down)]
    blocks = steps(sides[0], lanes) * steps(sides[1], lanes) / (sides[0] * sides[1])
    yield Choice(points(stage.axes) * blocks * lanes, stage, down, Engine.TRANSPOSER, across)


def _in_bytes(stage: Stage, source: Ref) -> Stage:
    """A copy of wide elements as one of their bytes."""
    byte = ir.Axis(source.dtype.size_bytes)

    def narrowed(ref: Ref) -> Ref:
        indices = (*ref.indices, affine.of(byte))
        return Ref(ref.tensor, (*ref.shape, byte.extent), indices, seen_as=ir.DType.I8)

    axes = (*stage.axes, byte)
    return dataclasses.replace(stage, axes=axes, body=narrowed(source), view=narrowed(stage.target))


def _merged(stage: Stage) -> Stage:
    """A copy with one axis for each two that both its sides walk as one."""
    source, target = (
        dataclasses.replace(ref, shape=(ref.elements,), indices=(ref.flat,))
        for ref in (stage.refs[0], stage.target)
    )
    guarded = {axis for index, _ in source.guards for axis in axes_of(index)}
    axes = [stage.axes[0]]
    for axis in stage.axes[1:]:
        pair = (axis, axes[-1])
        if guarded.isdisjoint(pair) and all(is_even(ref.strides, pair) for ref in (source, target)):
            longer = ir.Axis(points(pair), axis.name)
            values = {axes.pop(): ir.Index(), axis: affine.of(longer)}
            source, target = source.substitute(values), target.substitute(values)
            axes.append(longer)
        else:
            axes.append(axis)
    return dataclasses.replace(stage, axes=tuple(axes), body=source, view=target)


def _shuffled(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """A copy of bytes on the array, in the best groups that divide an axis and the best of all."""
    groups = list(_groups(datapath, stage))
    even = [group for group in groups if stage.axes[group[1]].extent % group[2] == 0]
    for _, place, factor in dict.fromkeys(min(some) for some in (even, groups) if some):
        cut, axis, rest = cut_evenly(stage, stage.axes[place], factor)
        split, part = cut.split(axis, factor)
        inner = split.axes[split.axes.index(part) :]
        product = _as_product(datapath, split, inner)
        for choice in orientations(datapath, product, "weights"):
            if choice.lane is inner[-1] and choice.across is product.reduced[-1]:
                yield choice.with_remainder(rest)


def _groups(datapath: Datapath, stage: Stage) -> Iterator[tuple[float, int, int]]:
    """Groups of neighbouring results: the cycles a byte, the place of an axis and a factor of it.

    A group is that factor of the axis, and all axes inside it.
    """
    source = stage.refs[0]
    guarded = {axis for index, _ in source.guards for axis in axes_of(index)}
    sides: list[tuple[int, int]] = []
    for place, axis in reversed(list(enumerate(stage.axes))):
        inner = math.prod(extent for _, extent in sides)
        if axis in guarded or stage.target.strides[axis] != inner:
            return
        stride = source.strides.get(axis, 0)
        for factor in range(2, min(axis.extent, MOST_SHUFFLED_TILES * datapath.cols // inner) + 1):
            passes, _ = _gathering(datapath, [*sides, (stride, factor)])
            width = inner * factor
            if passes <= MOST_SHUFFLE_PASSES:
                cycles = max(passes * steps(width, datapath.cols), steps(width, datapath.lanes))
                yield cycles / width, place, factor
        sides.append((stride, axis.extent))


def _gathering(datapath: Datapath, sides: Sequence[tuple[int, int]]) -> tuple[float, int]:
    """The passes that stream a group's sources, given each axis's stride and extent.

    Also gives the longest stride that they stream as part of one window. Others take passes apart.
    """
    ways = [(math.inf, 0)]
    for limit in {abs(stride) for stride, _ in sides if stride}:
        window = 1 + sum(abs(stride) * (n - 1) for stride, n in sides if abs(stride) <= limit)
        apart = math.prod(n for stride, n in sides if abs(stride) > limit)
        ways.append((apart * steps(window, datapath.rows), limit))
    return min(ways)


def _as_product(datapath: Datapath, stage: Stage, inner: Sequence[ir.Axis]) -> Stage:
    """The copy as a sum over all that a group's results come from, times one or zero."""
    source = stage.refs[0]
    strides = [source.strides.get(axis, 0) for axis in inner]
    _, limit = _gathering(datapath, [(s, a.extent) for s, a in zip(strides, inner, strict=True)])
    near = {a: stride for a, stride in zip(inner, strides, strict=True) if abs(stride) <= limit}
    twins = {axis: ir.Axis(axis.extent) for axis in inner if axis not in near}
    low = sum(min(stride, 0) * (axis.extent - 1) for axis, stride in near.items())
    window = ir.Axis(1 + sum(abs(stride) * (axis.extent - 1) for axis, stride in near.items()))
    values = {axis: affine.of(twins[axis]) if axis in twins else ir.Index() for axis in inner}
    x = source.substitute(values)
    x = dataclasses.replace(x, indices=(combine([(x.flat, 1), (affine.of(window), 1)], low),))
    reduced = (*twins.values(), window)

    def make() -> ir.Array:
        at = dict(zip(inner, np.indices([axis.extent for axis in inner]), strict=True))
        picked = sum(stride * at[axis] for axis, stride in near.items()) - low
        ones = np.zeros([axis.extent for axis in (*reduced, *inner)], np.int8)
        ones[(*(at[axis] for axis in twins), picked, *at.values())] = 1
        return ones

    shape = tuple(axis.extent for axis in (*reduced, *inner))
    picks = dense(ir.Constant("picks", shape, ir.DType.I8, make), (*reduced, *inner))
    return stage.with_body(ir.Reduce(Combine.ADD, multiply(x, picks), reduced))
