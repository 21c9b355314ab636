"""Removing dead channels, with no change to any result.

A tensor's channels are its last dimension. A channel is *constant* if its filter is zero wherever
the input varies. It is *needed* if a needed channel depends on it, and a sum does not depend on
what it multiplies by zero, nor on a constant channel, whose share it can add as a constant.

Tensors that are linked channel by channel, as by a depthwise layer or a residual sum, form a group
and keep the same channels. A group keeps them all if anything else reads or writes them.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import Bounded, tensor_bounds
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import factors_of_sum, simplify
from diastole.compiler.graph.folding import constant, gathered, is_constant, is_prunable
from diastole.compiler.graph.stages import (
    Graph,
    OnVector,
    Ref,
    Stage,
    dense,
    free_axes,
    replace,
    substitute,
    transform,
)
from diastole.dsa.fixed import Alu

FEW_CHANNELS = 16
"""Up to this many, a power of two is kept, so that neighbouring pixels can fill the lanes."""


class _Constants(NamedTuple):
    """Which of a tensor's channels hold one value everywhere, and the values."""

    known: ir.Array
    values: ir.Array


@dataclass(frozen=True)
class _Read:
    """How the channels of a stage depend on a tensor that it reads at run time."""

    ref: Ref
    axis: ir.Axis | None
    """The stage's axis along the tensor's channels, if they could be dropped."""
    summed: bool
    """Whether weights sum over that axis. Otherwise it is the stage's own channel."""
    depends: ir.Array
    """By the stage's channel, and then by the tensor's if `summed`. A size of 1 stands for all."""


def prune(graph: Graph) -> Graph:
    """The graph without the channels that no output depends on."""
    channels = {
        stage.out: stage.axes[-1]
        for stage in graph.stages
        if stage.axes and not stage.view and stage.out not in graph.pinned
        if isinstance(stage.kind, OnVector)
    }
    stages = {stage: _with_channels_apart(stage, channels) for stage in graph.stages}
    reads = {stage: list(_reads(stage, channels)) for stage in stages.values()}
    if all(read.depends.all() for some in reads.values() for read in some):
        return graph
    constants = _constant_channels(reads, channels)
    kept = _kept_channels(reads, channels, _needed_channels(reads, channels, constants))
    if not kept:
        return graph
    smaller = {
        tensor: ir.Tensor(
            tensor.name, (tensor.size // channels[tensor].extent, len(some)), tensor.dtype
        )
        for tensor, some in kept.items()
    }

    def shrink(original: Stage) -> list[Stage]:
        stage = stages[original]
        if stage.out not in kept and not any(ref.tensor in kept for ref in stage.refs):
            return [original]
        return [_shrunk(stage, reads[stage], kept, smaller, constants)]

    pruned = graph.expand(shrink)
    total = sum(channels[tensor].extent for tensor in kept)
    note = (
        f"Removed {total - sum(map(len, kept.values())):,} dead channels of the {total:,} in "
        f"{len(kept):,} tensors, with no change to any result. Constants fall from "
        f"{_constant_bytes(graph):,} to {_constant_bytes(pruned):,} bytes. --no-prune keeps them."
    )
    return dataclasses.replace(pruned, notes=(*graph.notes, note))


def _constant_bytes(graph: Graph) -> int:
    tensors = {ref.tensor for stage in graph.stages for ref in stage.refs if is_constant(ref)}
    return sum(tensor.size * tensor.dtype.size_bytes for tensor in tensors)


def _with_channels_apart(stage: Stage, channels: Mapping[ir.Tensor, ir.Axis]) -> Stage:
    """Where a sum runs over a flattened tensor, give its channels an axis of their own again."""
    for ref in stage.refs:
        count = channels[ref.tensor].extent if ref.tensor in channels else 0
        axis = _last_axis(ref)
        if count and axis in stage.reduced and axis.extent > count and axis.extent % count == 0:
            outer, inner, index = affine.split(axis, count)
            shape = (*ref.shape[:-1], outer.extent, count)
            indices = (*ref.indices[:-1], affine.of(outer), affine.of(inner))
            apart = dataclasses.replace(ref, shape=shape, indices=indices)
            return stage.with_body(substitute(replace(stage.body, {ref: apart}), {axis: index}))
    return stage


def _last_axis(ref: Ref) -> ir.Axis | None:
    """The axis that runs along all of the last dimension, and along nothing else."""
    others = (*ref.indices[:-1], *(index for index, _ in ref.guards))
    for axis in ref.axes:
        if ref.indices[-1:] == (affine.of(axis),) and axis.extent == ref.shape[-1]:
            return None if any(axis in affine.coefficients(index) for index in others) else axis
    return None


def _reads(stage: Stage, channels: Mapping[ir.Tensor, ir.Axis]) -> Iterator[_Read]:
    own = channels.get(stage.out)
    weighted, weights = _weighted_read(stage)
    varying = [ref for ref in stage.refs if not is_constant(ref)]
    for ref in varying:
        axis = _last_axis(ref) if ref.tensor in channels else None
        if axis and axis.extent != channels[ref.tensor].extent:
            axis = None
        summed = ref is weighted and axis in stage.reduced
        if not summed and axis is not own:
            axis = None
        depends = np.ones((1, 1), bool)
        if weights and ref is weighted:
            depends = _not_zero(weights, own, axis if summed else None)
        yield _Read(ref, axis, summed, depends)


def _weighted_read(stage: Stage) -> tuple[Ref | None, ir.Expr | None]:
    """The one read that reaches the result only through a sum with known weights, and those."""
    pair = factors_of_sum(stage.reductions[0]) if stage.reductions else None
    for value, weights in (pair, pair[::-1]) if pair else ():
        refs = [node for node in ir.walk(value) if isinstance(node, Ref)]
        known = all(ref.packable for ref in ir.walk(weights) if isinstance(ref, Ref))
        if len(refs) == 1 and refs[0] not in stage.later_refs and known and is_prunable(weights):
            return refs[0], weights
    return None, None


def _not_zero(weights: ir.Expr, rows: ir.Axis | None, columns: ir.Axis | None) -> ir.Array:
    """Whether any weight at each place of two axes is not zero."""
    axes = list(dict.fromkeys(a for r in ir.walk(weights) if isinstance(r, Ref) for a in r.axes))
    zero = 0
    match weights:
        case ir.Binary(Alu.ADD, stored, ir.Literal(offset)):
            weights, zero = stored, -offset
    places = [axes.index(axis) for axis in (rows, columns) if axis in axes]
    others = tuple(place for place in range(len(axes)) if place not in places)
    found = np.any(constant("weights", weights, axes).data != zero, others)
    shape = [axis.extent if axis in axes else 1 for axis in (rows, columns)]
    return np.asarray(found if places == sorted(places) else found.T).reshape(shape)


def _steady(read: _Read, constants: Mapping[ir.Tensor, _Constants]) -> ir.Array:
    """The channels that a read finds constant, in its padding too."""
    if read.axis is None or read.ref.tensor not in constants:
        return np.zeros(1, bool)
    known, values = constants[read.ref.tensor]
    return known & (values == read.ref.pad) if read.ref.guards else known


def _at_constants(read: _Read, constants: Mapping[ir.Tensor, _Constants]) -> ir.Expr:
    """What the read gives in constant channels. It is of no account in the others."""
    tensor = read.ref.tensor
    if read.axis is None or tensor not in constants:
        return ir.Literal(0)
    values = constants[tensor].values
    return dense(ir.Constant(tensor.name, values.shape, tensor.dtype, values.view), [read.axis])


def _constant_channels(
    reads: Mapping[Stage, list[_Read]], channels: Mapping[ir.Tensor, ir.Axis]
) -> dict[ir.Tensor, _Constants]:
    constants: dict[ir.Tensor, _Constants] = {}
    for stage, some in reads.items():
        if stage.out not in channels:
            continue
        own = channels[stage.out]
        known = np.ones(own.extent, bool)
        for read in some:
            varying = ~_steady(read, constants)
            known &= ~(read.depends & (varying if read.summed else varying[:, None])).any(axis=1)
        if known.any() and all(is_prunable(ref) for ref in stage.refs if is_constant(ref)):
            body = replace(stage.body, {read.ref: _at_constants(read, constants) for read in some})
            if free_axes(body)[body] <= {own}:
                values = constant(stage.out.name, body, [own], stage.out.dtype).data
                constants[stage.out] = _Constants(known, values)
    return constants


def _needed_channels(
    reads: Mapping[Stage, list[_Read]],
    channels: Mapping[ir.Tensor, ir.Axis],
    constants: Mapping[ir.Tensor, _Constants],
) -> dict[ir.Tensor, ir.Array]:
    needed = {tensor: np.zeros(axis.extent, bool) for tensor, axis in channels.items()}
    for stage, some in reversed(list(reads.items())):
        results = needed.get(stage.out, np.ones(1, bool))
        for read in some:
            used = read.depends & results[:, None]
            if read.summed:
                needed[read.ref.tensor] |= used.any(axis=0) & ~_steady(read, constants)
            elif read.axis:
                needed[read.ref.tensor] |= used[:, 0]
            elif read.ref.tensor in needed:
                needed[read.ref.tensor][:] = True
    return needed


def _kept_channels(
    reads: Mapping[Stage, list[_Read]],
    channels: Mapping[ir.Tensor, ir.Axis],
    needed: Mapping[ir.Tensor, ir.Array],
) -> dict[ir.Tensor, ir.Array]:
    """The numbers of the channels that stay, for each tensor that loses any."""
    groups = {tensor: [tensor] for tensor in channels}
    whole: set[ir.Tensor] = set()
    for stage, some in reads.items():
        along = {read.ref: read.axis for read in some}
        tensors = {read.axis: read.ref.tensor for read in some if read.summed}
        if stage.out in channels:
            tensors[channels[stage.out]] = stage.out
        for ref in stage.refs:
            for axis in ref.axes:
                can_shrink = along.get(ref) is axis or (ref.packable and is_prunable(ref))
                if axis in tensors and not can_shrink:
                    whole.add(tensors[axis])
        for read in some:
            if read.axis and not read.summed and groups[read.ref.tensor] is not groups[stage.out]:
                joined = groups[read.ref.tensor]
                joined += groups[stage.out]
                groups.update(dict.fromkeys(groups[stage.out], joined))
    kept = {}
    for group in {id(group): group for group in groups.values()}.values():
        stays = np.any([needed[tensor] for tensor in group], axis=0)
        count = _rounded_up(int(stays.sum()))
        if count < len(stays) and whole.isdisjoint(group):
            numbers = np.sort(np.argsort(~stays, kind="stable")[:count])
            kept.update(dict.fromkeys(group, numbers))
    return kept


def _rounded_up(count: int) -> int:
    return count + count % 2 if count > FEW_CHANNELS else max(2, 1 << (count - 1).bit_length())


def _shrunk(
    stage: Stage,
    reads: list[_Read],
    kept: Mapping[ir.Tensor, ir.Array],
    smaller: Mapping[ir.Tensor, ir.Tensor],
    constants: Mapping[ir.Tensor, _Constants],
) -> Stage:
    body = stage.body
    chosen = {stage.axes[-1]: kept[stage.out]} if stage.out in kept else {}
    for read in reads:
        if read.axis and read.summed and read.ref.tensor in kept:
            chosen[read.axis] = kept[read.ref.tensor]
            if read.ref.tensor in constants:
                total = stage.reductions[0]
                at_constants = replace(total, {read.ref: _at_constants(read, constants)})
                dropped = np.setdiff1d(np.arange(read.axis.extent), chosen[read.axis])
                share, _ = _restricted(at_constants, {read.axis: dropped}, {})
                axes = tuple(axis for axis in stage.axes if axis in free_axes(share)[share])
                folded = gathered(f"{stage.out.name}.constant", share, axes)
                body = replace(body, {total: ir.Binary(Alu.ADD, total, folded)})
    body, shorter = _restricted(body, chosen, smaller)
    axes = tuple(shorter.get(axis, axis) for axis in stage.axes)
    out = smaller.get(stage.out, stage.out)
    return dataclasses.replace(stage, out=out, axes=axes, body=simplify(body))


def _restricted(
    root: ir.Expr, chosen: Mapping[ir.Axis, ir.Array], smaller: Mapping[ir.Tensor, ir.Tensor]
) -> tuple[ir.Expr, dict[ir.Axis, ir.Axis]]:
    """`root` over only the `chosen` places of some axes, and the axes that replace them."""
    shorter = {axis: ir.Axis(len(places), axis.name) for axis, places in chosen.items()}

    def change(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, Ref) or chosen.keys().isdisjoint(node.axes):
            return node
        if node.tensor in smaller:
            tensor = smaller[node.tensor]
            return dataclasses.replace(
                node, tensor=tensor, shape=(*node.shape[:-1], tensor.shape[-1])
            )
        whole = constant(node.tensor.name, node, node.axes)
        places = [chosen.get(axis, np.arange(axis.extent)) for axis in node.axes]
        shape = tuple(map(len, places))
        make = Bounded(lambda: whole.data[np.ix_(*places)], tensor_bounds(whole))
        part = dataclasses.replace(whole, shape=shape, make=make)
        return Ref(part, shape, tuple(map(affine.of, node.axes)))

    values = {axis: affine.of(new) for axis, new in shorter.items()}
    return substitute(transform(root, change), values), shorter
