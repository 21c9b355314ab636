"""The rules of the nest level, which scheduling and code generation rely on."""

import math
from collections.abc import Iterator
from typing import assert_never

from diastole.compiler.graph.stages import points
from diastole.compiler.nest.nest import (
    Access,
    Filter,
    Lanewise,
    Nest,
    Operand,
    Product,
    Role,
    Slot,
    Transposition,
    Use,
)


def check_nest(nest: Nest) -> None:
    """Raise `RuntimeError` for the first broken rule."""
    for rules in (_shape_problems, _operand_problems, _kind_problems, _step_problems):
        for problem in rules(nest):
            raise RuntimeError(f"compiler bug: the nest of {nest.stage.name!r} {problem}")


def _shape_problems(nest: Nest) -> Iterator[str]:
    stage = nest.stage
    work = points((*stage.axes, *stage.pooled, *stage.reduced))
    if math.prod(loop.extent for loop in nest.loops) != work:
        yield "does not cover its stage's points"
    forms = [operand.strides for operand in nest.operands]
    forms += [guard.strides for _, guard in nest.guards]
    if any(len(form) != len(nest.loops) for form in forms):
        yield "has strides for other loops than its own"
    results = [n for n, operand in enumerate(nest.operands) if operand.use is Use.RESULT]
    if results != [len(nest.operands) - 1]:
        yield "does not have one result, as its last operand"
    if any(nest.loops[loop].role is not Role.SPATIAL for loop in nest.operands[-1].loops):
        yield "moves its result along a reduced loop"


def _operand_problems(nest: Nest) -> Iterator[str]:
    guarded = {number for number, _ in nest.guards}
    for number, operand in enumerate(nest.operands):
        if not (
            operand.packed or operand.rows or number in guarded or _stays_inside(nest, operand)
        ):
            yield f"goes out of range in {operand.name!r}"
    for access in nest.accesses:
        operand = nest.operands[access.operand]
        if not all(0 <= s <= halo for s, halo in zip(access.shift, operand.halo, strict=True)):
            yield f"reads outside the halo of {operand.name!r}"
        if operand.use is not Use.STREAMED and _stride(operand, nest.lane) not in (0, 1):
            yield f"has lanes that are not neighbours in {operand.name!r}"


def _stays_inside(nest: Nest, operand: Operand) -> bool:
    """A halo is a box around the reads, so its corners may overhang."""
    ends = [s * (loop.extent - 1) for s, loop in zip(operand.strides, nest.loops, strict=True)]
    low = operand.offset + sum(min(end, 0) for end in ends)
    high = operand.offset + sum(max(end, 0) for end in ends)
    inside = (
        low >= 0
        and operand.size_bytes(high) < operand.tensor.size * operand.tensor.dtype.size_bytes
    )
    return inside or any(operand.halo)


def _stride(operand: Operand, loop: int | None) -> int:
    return 0 if loop is None else operand.strides[loop]


def _kind_problems(nest: Nest) -> Iterator[str]:
    match kind := nest.kind:
        case Lanewise():
            if bool(kind.steps) != bool(nest.reduced):
                yield "has reduced loops without steps for them, or the reverse"
        case Product():
            streamed = nest.operands[kind.streamed.operand]
            if kind.depth not in nest.reduced or streamed.strides[kind.depth] != 1:
                yield "streams rows that are not contiguous along a reduced loop"
            padded = (nest.lane is not None and g.strides[nest.lane] for g in kind.streamed.guards)
            if _stride(streamed, nest.lane) or any(padded):
                yield "streams an operand that differs between the columns"
        case Filter():
            factors = (nest.operands[read.operand] for read in (kind.streamed, kind.stationary))
            if any(_stride(factor, nest.lane) != 1 for factor in factors):
                yield "filters without inputs and weights for each column"
        case Transposition():
            source, result = nest.operands[0], nest.operands[-1]
            if (source.strides[kind.across], result.strides[kind.down]) != (1, 1):
                yield "transposes rows that are not contiguous"
        case _:
            assert_never(kind)
    if nest.product and nest.product.stationary.guards:
        yield "pads its stationary operand"


def _step_problems(nest: Nest) -> Iterator[str]:
    written = {nest.slots[0]} if nest.product else set()
    for step in nest.inner + nest.outer:
        if any(isinstance(source, Slot) and source not in written for source in step.sources):
            yield "reads a slot before it is written"
        if any(isinstance(source, Access) and source.guards for source in step.sources[1:]):
            yield "pads another source than the first"
        if isinstance(step.out, Slot):
            written.add(step.out)
    if nest.outer:
        last = nest.outer[-1].out
        if not isinstance(last, Access) or nest.operands[last.operand].use is not Use.RESULT:
            yield "does not end by writing its result"
