"""Cutting off the parts of a large layer whose weights can be loaded while earlier layers run."""

import dataclasses
import math

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.nest.nest import Bound, Nest, Operand, Product
from diastole.compiler.schedule.outline import PIECE_SUFFIX, Item, Outline
from diastole.compiler.schedule.rough import StageWork, is_small
from diastole.compiler.schedule.routes import routes
from diastole.dsa.hardware import Hardware

PIECE_SHARE = 0.3
"""Of a bank: pieces this small fit beside other constants."""
MOST_PIECES = 8


def with_pieces(outline: Outline, hardware: Hardware) -> Outline:
    """Cut pieces off large weights, for as many bytes as the bus could have loaded while idle."""
    items: list[Item] = []
    idle_bytes, stage = 0.0, 0
    for item in outline.items:
        if not isinstance(item, Nest):
            items.append(item)
            continue
        work, times = StageWork.of(item, hardware), outline.repetitions[stage]
        own_bytes = sum(stream.size_bytes for stream in work.streams if stream.is_constant)
        if is_small(own_bytes, hardware) or outline.loops_around[stage]:
            items.append(item)
        else:
            items += _cut(item, PIECE_SHARE * hardware.bank_bytes, idle_bytes)
        busy_cycles = times * max(work.matrix_cycles, work.vector_cycles)
        idle_bytes += busy_cycles / routes(hardware).constants.byte_cycles - own_bytes
        idle_bytes, stage = min(max(0.0, idle_bytes), hardware.scratchpad_bytes), stage + 1
    return dataclasses.replace(outline, items=tuple(items))


def _cut(nest: Nest, piece_bytes: float, most_bytes: float) -> list[Nest]:
    """Along the array's columns. The rest keeps the stage's name."""
    if not isinstance(nest.kind, Product) or nest.lane is None:
        return [nest]
    weights, loop = nest.operands[nest.kind.stationary.operand], nest.loops[nest.lane]
    if not weights.packed or len(loop.axes) != 1:
        return [nest]
    column_bytes = weights.size_bytes(math.prod(nest.loops[n].extent for n in weights.loops))
    column_bytes //= loop.extent
    extent = max(1, int(piece_bytes / column_bytes) // loop.unit) * loop.unit
    count = min(
        round(most_bytes / (extent * column_bytes)), (loop.extent - 2) // extent, MOST_PIECES
    )
    pieces = []
    for number in range(count):
        part = _part(nest, nest.lane, range(number * extent, (number + 1) * extent))
        name = f"{nest.stage.name}{PIECE_SUFFIX}{number + 1}"
        pieces.append(dataclasses.replace(part, stage=dataclasses.replace(nest.stage, name=name)))
    return (
        [*pieces, _part(nest, nest.lane, range(count * extent, loop.extent))] if count else [nest]
    )


def _part(nest: Nest, cut: int, span: range) -> Nest:
    (whole_axis,) = nest.loops[cut].axes
    axis = ir.Axis(len(span), whole_axis.name)
    values = {whole_axis: affine.shifted(affine.of(axis), span.start)}

    def operand(whole: Operand) -> Operand:
        if whole.packed and whole.ref:
            return dataclasses.replace(whole, ref=whole.ref.substitute(values))
        return dataclasses.replace(whole, offset=whole.offset + span.start * whole.strides[cut])

    def guard(whole: Bound) -> Bound:
        return dataclasses.replace(whole, offset=whole.offset + span.start * whole.strides[cut])

    loops = list(nest.loops)
    loops[cut] = dataclasses.replace(loops[cut], extent=len(span), axes=(axis,))
    operands = tuple(map(operand, nest.operands))
    return dataclasses.replace(nest.with_guards(guard), loops=tuple(loops), operands=operands)
