"""The work that an algorithm's outputs need, read from its definitions and not from a lowering."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from diastole.compiler.dsl import indices, ir, scopes
from diastole.compiler.dsl.workload import Workload, count_macs
from diastole.compiler.graph.rolling import rolled
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

OPERATIONS_PER_LANE_CYCLE = 3
"""A lane has an ALU, a multiplier and an adder in a row."""


class Needs(NamedTuple):
    macs: int = 0
    lane_cycles: int = 0
    """For all operations but the MACs."""
    input_bytes: int = 0
    constant_bytes: int = 0
    output_bytes: int = 0
    terms: int = 0
    """Products that are written one by one. The array can do them, but they count as no MACs."""


def total(parts: Iterable[Needs]) -> Needs:
    return Needs(*map(sum, zip(*parts, strict=True)))


class _Demand(NamedTuple):
    """How much of a tensor is read, at most."""

    extents: tuple[int, ...]
    """How many different indices of each dimension."""
    elements: int


_NEEDS: WeakKeyDictionary[Workload, dict[str, Needs]] = WeakKeyDictionary()


def layer_needs(workload: Workload) -> Mapping[str, Needs]:
    """By layer. An input or a constant counts once, for the first layer that reads it."""
    if workload not in _NEEDS:
        _NEEDS[workload] = _layer_needs(workload)
    return _NEEDS[workload]


def _layer_needs(workload: Workload) -> dict[str, Needs]:
    demands, times = _demands(workload), scopes.repetitions(workload.tensors)
    for output, count in workload.repeats.items():
        times |= {t: times[t] * count for t in ir.in_order([workload.outputs[output]])}
    parts: dict[str, list[Needs]] = defaultdict(list)
    varying: set[ir.Tensor] = set()
    unread: dict[ir.Tensor, set[ir.Tensor]] = {}
    """The inputs and constants behind each tensor that takes no work at run time."""
    counted: set[ir.Tensor] = set()
    layer_of: dict[ir.Tensor, str] = {}
    for tensor in workload.tensors:
        sources = tensor.sources()
        behind = {leaf for source in sources for leaf in unread.get(source, ())}
        given = isinstance(tensor, ir.Input | ir.Persistent | ir.State)
        if given or not varying.isdisjoint(sources):
            varying.add(tensor)
        moves_rows = isinstance(tensor, ir.Gathered | ir.Updated) and tensor in varying
        follows_source = sources and not moves_rows
        layer_of[tensor] = layer_of[sources[-1]] if follows_source else tensor.layer or tensor.name
        if isinstance(tensor, ir.Input | ir.Constant):
            unread[tensor] = {tensor}
        elif not (isinstance(tensor, ir.Computed) and tensor in varying):
            unread[tensor] = behind
        else:
            layer = layer_of[tensor] = tensor.layer or tensor.name
            share = times[tensor] * demands[tensor].elements
            summed = dataclasses.replace(tensor, body=rolled(tensor.body))
            work = count_macs(tensor), count_macs(summed), _lane_cycles(summed, varying)
            macs, products, lane_cycles = (amount * share // tensor.size for amount in work)
            parts[layer].append(Needs(macs, lane_cycles, terms=products - macs))
            parts[layer] += [_read(leaf, demands[leaf]) for leaf in behind - counted]
            counted |= behind
    for tensor in workload.outputs.values():
        parts[layer_of[tensor]].append(Needs(output_bytes=tensor.size * tensor.dtype.size_bytes))
    return {layer: total(own) for layer, own in parts.items()}


def _read(tensor: ir.Tensor, demand: _Demand) -> Needs:
    size = demand.elements * tensor.dtype.size_bytes
    return Needs(input_bytes=size) if isinstance(tensor, ir.Input) else Needs(constant_bytes=size)


def _demands(workload: Workload) -> dict[ir.Tensor, _Demand]:
    """From the outputs back, how much of each tensor can reach one."""
    results = (*workload.outputs.values(), *workload.updates.values(), *workload.updates)
    demands = {tensor: _Demand(tensor.shape, tensor.size) for tensor in results}

    def add(tensor: ir.Tensor, extents: Iterable[int], elements: int) -> None:
        known = demands.get(tensor, _Demand((0,) * len(tensor.shape), 0))
        sides = zip(tensor.shape, known.extents, extents, strict=True)
        together = tuple(min(whole, old + new) for whole, old, new in sides)
        demands[tensor] = _Demand(together, min(math.prod(together), known.elements + elements))

    for tensor in reversed(workload.tensors):
        demand = demands[tensor]
        if isinstance(tensor, ir.Computed):
            for read in ir.walk(tensor.body):
                if isinstance(read, ir.Read):
                    add(read.tensor, *_demand_of_read(read, tensor, demand))
        else:
            moves_elements = isinstance(tensor, ir.Reshaped | ir.Gathered)
            for source in tensor.sources():
                add(source, source.shape, demand.elements if moves_elements else source.size)
    return demands


def _demand_of_read(read: ir.Read, reader: ir.Computed, demand: _Demand) -> _Demand:
    needed = dict(zip(reader.axes, demand.extents, strict=True))

    def values(axes: Iterable[ir.Axis]) -> int:
        return math.prod(needed.get(axis, axis.extent) for axis in axes)

    along = [set(indices.axes_of(index)) for index in read.indices]
    every = set[ir.Axis]().union(*along)
    elements = min(values(every), demand.elements * values(every.difference(needed)))
    return _Demand(tuple(map(values, along)), elements)


def _lane_cycles(tensor: ir.Computed, varying: set[ir.Tensor]) -> int:
    """A cycle for each result and each term of a reduction, or more if the formula is long.

    Data that only moves takes none, and neither does what the array can do.
    """
    free = indices.free_axes(tensor.body)
    from_data: set[ir.Expr] = set()
    on_array: set[ir.Expr] = set()
    least = 0 if isinstance(tensor.body, ir.Read) else tensor.size
    for node in free:
        if (isinstance(node, ir.Read) and node.tensor in varying) or not from_data.isdisjoint(
            node.operands()
        ):
            from_data.add(node)
        if isinstance(node, ir.Reduce) and node in from_data:
            if node.op is Combine.ADD and any(map(_is_product, ir.walk(node.body))):
                on_array.update(part for part in ir.walk(node.body) if free[part] & set(node.axes))
            else:
                least = max(least, math.prod(axis.extent for axis in free[node.body]))
    operations = sum(
        math.prod(axis.extent for axis in free[node])
        for node in from_data - on_array
        if _takes_a_unit(node)
    )
    return max(least, operations // OPERATIONS_PER_LANE_CYCLE)


def _is_product(node: ir.Expr) -> bool:
    return (
        isinstance(node, ir.Scale)
        and node.rounding is Rounding.FLOOR
        and not isinstance(node.multiplier, ir.Literal)
    )


def _takes_a_unit(node: ir.Expr) -> bool:
    """Clamps, lookups and shifts by a constant have steps of their own in a lane's pipeline."""
    if isinstance(node, ir.Binary):
        return not (node.op in (Alu.MIN, Alu.MAX, Alu.SHL) and isinstance(node.b, ir.Literal))
    return isinstance(node, ir.Scale | ir.Select)
