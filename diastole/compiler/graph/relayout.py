"""Copies that put an axis innermost, for a stage whose lanes must run along it."""

import dataclasses
from collections.abc import Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.chains import guard_along
from diastole.compiler.graph.stages import Ref, Stage, dense, points, storage

SUFFIX = ".relaid"


def movable_dimension(ref: Ref, axis: ir.Axis) -> int | None:
    """The dimension that makes `axis` contiguous when a transposition moves it last."""
    steps = [affine.coefficients(index).get(axis, 0) for index in ref.indices]
    moves = [step for step in steps if step] == [1] and steps[-1] == 0
    guarded = all(guard_along(guard, (axis,)) for guard in ref.guards)
    return steps.index(1) if moves and guarded else None


def copied_elements(ref: Ref, axis: ir.Axis | None, keep_guards: bool) -> int:
    whole = moved_dimension(ref, axis, keep_guards) is not None
    return ref.elements if whole else points(ref.axes)


def moved_dimension(ref: Ref, axis: ir.Axis | None, keep_guards: bool) -> int | None:
    """The movable dimension, if the copy is the whole tensor transposed."""
    worth_it = keep_guards if ref.guards else points(ref.axes) >= ref.elements
    return movable_dimension(ref, axis) if axis and worth_it and not ref.is_moving else None


def keeps_order(stage: Stage, ref: Ref, axis: ir.Axis | None) -> bool:
    """Whether a copy leaves the other axes as they lie, so that the transposer reads long runs."""
    return axis in stage.axes and ref.reads_each_once


def relay_read(
    stage: Stage, ref: Ref, axis: ir.Axis | None, keep_guards: bool
) -> tuple[Stage, Ref]:
    """A copy in which `axis` is contiguous, and the read of it that equals `ref`.

    It is the whole tensor transposed or, failing that, one element for each that is read.
    """
    name, dtype = ref.tensor.name + SUFFIX, ref.dtype
    moved = moved_dimension(ref, axis, keep_guards)
    if moved is None:
        every = dict.fromkeys((*stage.axes, *stage.pooled, *stage.reduced, *ref.axes))
        others = [other for other in every if other in ref.axes and other is not axis]
        if keeps_order(stage, ref, axis):
            others.sort(key=lambda other: -abs(ref.strides.get(other, 0)))
        axes = (*others, axis) if axis else tuple(others)
        if not dtype.low <= ref.pad <= dtype.high:
            dtype = ir.DType.I32
        copy = Stage(
            storage(name, axes, dtype), axes, ref, stage.layers[:1], name=stage.name + SUFFIX
        )
        return copy, copy.target
    source = [ir.Axis(extent) for extent in ref.shape]
    order = [*(place for place in range(len(source)) if place != moved), moved]
    axes = tuple(source[place] for place in order)
    copy = Stage(
        storage(name, axes, dtype),
        axes,
        _whole(ref, source),
        stage.layers[:1],
        name=stage.name + SUFFIX,
    )
    indices = tuple(ref.indices[place] for place in order)
    return copy, Ref(copy.out, copy.out.shape, indices, ref.guards, ref.pad)


def relay_result(stage: Stage, inner: Sequence[ir.Axis]) -> tuple[Stage, Stage]:
    """The stage writing with the axes `inner` last, and the copy that restores their order."""
    axes = (*(axis for axis in stage.axes if axis not in inner), *inner)
    turned = storage(stage.out.name, axes, stage.target.dtype)
    first = dataclasses.replace(stage, out=turned, axes=axes, view=None)
    name = stage.name + SUFFIX
    return first, Stage(stage.out, stage.axes, first.target, stage.layers[:1], name, stage.view)


def repeat_read(stage: Stage, ref: Ref, axis: ir.Axis) -> tuple[Stage, Ref]:
    """A copy with each element repeated along `axis`, and the read of it that equals `ref`."""
    source = [ir.Axis(extent) for extent in ref.shape]
    axes = (*source, ir.Axis(axis.extent))
    out = storage(ref.tensor.name + SUFFIX, axes, ref.dtype)
    copy = Stage(out, axes, _whole(ref, source), stage.layers[:1], stage.name + SUFFIX)
    return copy, Ref(out, out.shape, (*ref.indices, affine.of(axis)), ref.guards, ref.pad)


def _whole(ref: Ref, axes: Sequence[ir.Axis]) -> Ref:
    """Every element of what `ref` reads, with an axis for each dimension."""
    return dataclasses.replace(dense(ref.tensor, axes), seen_as=ref.seen_as)
