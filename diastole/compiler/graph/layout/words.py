"""Interleaved elements as parts of wider words.

Lanes reach only neighbours. But every second int8 is half of an int16, and every fourth, like
every second int16, is part of an int32. So a lane can read a word and shift its part out, or gather
the parts of a result and write them as one.
"""

import dataclasses

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import axes_of, divide, is_affine
from diastole.compiler.graph import affine, relayout
from diastole.compiler.graph.algebra import multiply
from diastole.compiler.graph.folding import listed
from diastole.compiler.graph.stages import Counter, Ref, Stage, dense, replace, storage
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

_WORDS = {2: ir.DType.I16, 4: ir.DType.I32}
"""By size in bytes."""


def in_words(stage: Stage, lane: ir.Axis) -> Stage | None:
    """The stage with all that is interleaved along `lane` read and written in words, if any is."""
    reads: dict[ir.Expr, ir.Expr] = {
        ref: value for ref in stage.refs if (value := _read_in_words(ref, lane))
    }
    changed = stage.with_body(replace(stage.body, reads))
    return written_in_words(changed, lane) or (changed if reads else None)


def _words_of(ref: Ref, lane: ir.Axis) -> tuple[Ref, ir.Index] | None:
    """The word that holds an element, and the element's place in it."""
    parts = ref.strides.get(lane, 0)
    word = _WORDS.get(parts * ref.dtype.size_bytes)
    if parts < 2 or word is None or ref.elements % parts or isinstance(ref.tensor, ir.Constant):
        return None
    index, place = (divide(ref.flat, parts, remainder=which) for which in (False, True))
    if not is_affine(index) or any(isinstance(axis, Counter) for axis in axes_of(place)):
        return None
    if any(lane in axes_of(position) for position, _ in ref.guards) or ref.elements == parts:
        return None
    return Ref(ref.tensor, (ref.elements // parts,), (index,), ref.guards, seen_as=word), place


def _read_in_words(ref: Ref, lane: ir.Axis) -> ir.Expr | None:
    found = _words_of(ref, lane)
    if found is None or not ref.dtype.low <= ref.pad <= ref.dtype.high:
        return None
    (word, place), bits = found, 8 * ref.dtype.size_bytes
    pads = np.full(ref.strides[lane], ref.pad, f"<i{ref.dtype.size_bytes}")
    value: ir.Expr = dataclasses.replace(word, pad=int(pads.view(f"<i{word.dtype.size_bytes}")[0]))
    factors = affine.coefficients(place)
    grids = np.indices([axis.extent for axis in factors])
    places = place.offset + sum(n * grid for n, grid in zip(factors.values(), grids, strict=True))
    above = 32 - bits * (places + 1)
    if factors:
        value = ir.Binary(Alu.SHL, value, listed(above, list(factors)))
    elif above:
        value = ir.Binary(Alu.SHL, value, ir.Literal(int(above)))
    return ir.Scale(value, ir.Literal(1), ir.Literal(32 - bits), Rounding.FLOOR)


def written_in_words(stage: Stage, lane: ir.Axis) -> Stage | None:
    """The stage as a sum over its short last axis, of elements shifted to their places."""
    if lane not in stage.axes or stage.pooled or not (found := _words_of(stage.target, lane)):
        return None
    (word, place), last = found, stage.axes[-1]
    if place != affine.of(last) or last.extent != stage.target.strides[lane]:
        return None
    if stage.reductions and last not in stage.free[stage.reductions[0]]:
        return None
    body = _joined(stage.body, last, stage.target.dtype)
    return dataclasses.replace(stage, axes=stage.axes[:-1], body=body, view=word)


def planes_in_words(stage: Stage, ref: Ref, plane: ir.Axis) -> tuple[Stage, Ref, ir.Axis] | None:
    """A copy with the three planes of an int8 tensor as bytes of int32 words.

    Also gives the read of it that equals `ref`, and the axis of four bytes that stands for `plane`.
    """
    moved = relayout.moved_dimension(ref, plane, keep_guards=True)
    if moved is None or ref.shape[moved] != 3 or ref.indices[moved] != affine.of(plane):
        return None
    if any(plane in axes_of(position) for position, _ in ref.guards):
        return None
    copy, read = relayout.relay_read(stage, ref, plane, keep_guards=True)
    (*pixels, last), byte = copy.axes, ir.Axis(4, plane.name)
    out = storage(copy.out.name, (*pixels, byte), ref.dtype)
    view = dataclasses.replace(dense(out, pixels), seen_as=ir.DType.I32)
    body = _joined(copy.body, last, ref.dtype)
    copy = dataclasses.replace(copy, out=out, axes=tuple(pixels), body=body, view=view)
    indices = (*read.indices[:-1], affine.of(byte))
    return copy, dataclasses.replace(read, tensor=out, shape=out.shape, indices=indices), byte


def _joined(element: ir.Expr, place: ir.Axis, dtype: ir.DType) -> ir.Expr:
    bits = 8 * dtype.size_bytes
    unsigned = ir.Binary(Alu.AND, element, ir.Literal((1 << bits) - 1))
    worth = listed(1 << bits * np.arange(place.extent), [place])
    return ir.Reduce(Combine.ADD, multiply(unsigned, worth), (place,))
