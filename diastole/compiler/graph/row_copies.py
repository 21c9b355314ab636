"""Stages that copy rows to or from places that a tensor names. Transfers do the addressing."""

import dataclasses

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import multiply, simplify
from diastole.compiler.graph.stages import ByRows, Ref, Stage, dense, storage


def gather_rows(
    out: ir.Tensor,
    table: ir.Tensor,
    positions: ir.Tensor,
    outer: int,
    inner: int,
    layers: tuple[str, ...],
) -> list[Stage]:
    """`out[o, n, i] = table[o, positions[n], i]`, for positions within the table.

    Unless they are constants, the machine needs `runtime_addresses`.
    """
    o, n, i = ir.Axis(outer), ir.Axis(positions.size), ir.Axis(inner)
    before, kind = _kind(positions, n, i, table.dtype, layers)
    copy = Stage(out, _real(o, n, i), _first_rows(table, o, i), layers, kind=kind)
    return [*before, copy]


def update_rows(
    out: ir.Tensor,
    part: ir.Tensor,
    position: ir.Tensor,
    outer: int,
    inner: int,
    layers: tuple[str, ...],
) -> list[Stage]:
    """`out[o, position + n, i] = part[o, n, i]` in place, for one position at which `part` fits."""
    o, run = ir.Axis(outer), ir.Axis(part.size // outer)
    before, kind = _kind(position, ir.Axis(1), ir.Axis(inner), out.dtype, layers)
    axes = _real(o, run)
    kind = dataclasses.replace(kind, lanes=_real(run), scatters=True)
    return [
        *before,
        Stage(out, axes, dense(part, axes), layers, view=_first_rows(out, o, run), kind=kind),
    ]


def _kind(
    positions: ir.Tensor, row: ir.Axis, inner: ir.Axis, dtype: ir.DType, layers: tuple[str, ...]
) -> tuple[list[Stage], ByRows]:
    row_bytes, axes = inner.extent * dtype.size_bytes, _real(row)
    if isinstance(positions, ir.Constant):
        known = tuple(int(position) * row_bytes for position in positions.data.flat)
        return [], ByRows(_real(inner), axes, known, row_bytes)
    offsets = storage(f"{positions.name}.offsets", axes, ir.DType.I32)
    scaled = simplify(multiply(dense(positions, axes), ir.Literal(row_bytes)))
    kind = ByRows(_real(inner), axes, dense(offsets, axes), row_bytes)
    return [Stage(offsets, axes, scaled, layers)], kind


def _first_rows(table: ir.Tensor, outer: ir.Axis, inner: ir.Axis) -> Ref:
    sides = [(outer.extent, outer), (table.size // outer.extent, inner)]
    sides = [side for side in sides if side[0] > 1]
    return Ref(table, tuple(n for n, _ in sides), tuple(affine.of(axis) for _, axis in sides))


def _real(*axes: ir.Axis) -> tuple[ir.Axis, ...]:
    return tuple(axis for axis in axes if axis.extent > 1)
