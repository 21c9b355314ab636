"""Structured linalg operations as DSL: a nest of loops, affine maps, and a scalar body."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from diastole import dsl
from diastole.compiler.importers.mlir import scalars
from diastole.compiler.importers.mlir.scalars import Scalar
from diastole.dsa.errors import UserError
from diastole.dsa.fixed import wrap

STORAGE = {1: dsl.i8, 8: dsl.i8, 16: dsl.i16, 32: dsl.i32}
_REDUCTIONS = {"arith.addi": dsl.sum, "arith.maxsi": dsl.max, "arith.minsi": dsl.min}


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor of MLIR. One that is filled with a single value is never stored."""

    shape: tuple[int, ...]
    bits: int
    contents: dsl.Tensor | Scalar

    def read(self, position: Sequence[dsl.Operand]) -> Scalar:
        if isinstance(self.contents, Scalar):
            return self.contents
        return Scalar(self.contents[tuple(position)], self.bits)

    def stored(self, name: str) -> dsl.Tensor:
        if isinstance(self.contents, dsl.Tensor):
            return self.contents
        return define(name, self.shape, self.bits, lambda *at: self.read(at)).stored(name)


@dataclass(frozen=True, eq=False)
class Running:
    """In a reduction's body: the result so far, combined by `how` with `term`."""

    how: str | None = None
    term: Scalar | None = None


Body = Callable[[list[Scalar], Scalar | Running, list[dsl.Axis]], Scalar | Running]
"""From the elements of the inputs, that of the output, and the loop indices."""
Map = Sequence[AffineExpr]


def define(name: str, shape: tuple[int, ...], bits: int, element: Callable[..., Scalar]) -> Array:
    def stored(*position: dsl.Axis) -> dsl.Value:
        value = element(*position)
        return value.unsigned if bits == 1 else Scalar(value.raw, bits).signed

    return Array(shape, bits, dsl.compute(name, shape, STORAGE[bits], stored))


def structured(
    name: str, inputs: Sequence[Array], out: Array, maps: Sequence[Map], loops: int, body: Body
) -> Array:
    """One result of a loop nest. The last map is the output's; loops that it lacks are reduced."""
    extents: dict[int, int] = {}
    if len(maps) != len(inputs) + 1:
        raise UserError(f"it has {len(maps)} indexing maps for {len(inputs) + 1} operands.")
    for array, indices in zip((*inputs, out), maps, strict=True):
        if len(indices) != len(array.shape):
            raise UserError(f"an operand of shape {list(array.shape)} has {len(indices)} indices.")
        for index, size in zip(indices, array.shape, strict=True):
            if (
                isinstance(index, AffineDimExpr)
                and extents.setdefault(index.position, size) != size
            ):
                raise UserError(f"a loop has both {extents[index.position]} and {size} steps.")
    written = [index.position if isinstance(index, AffineDimExpr) else None for index in maps[-1]]
    kept = [loop for loop in written if loop is not None]
    spare = [size for loop, size in zip(written, out.shape, strict=True) if loop is None]
    if len(set(kept)) < len(kept) or any(size > 1 for size in spare):
        raise UserError("its output is scattered. Index the output by distinct loops alone.")
    if sorted(extents) != list(range(loops)):
        raise UserError("each loop must index some operand by itself, to have an extent.")
    reduced = {loop: dsl.axis(extents[loop]) for loop in range(loops) if loop not in kept}

    def element(*position: dsl.Axis) -> Scalar:
        axes = dict(zip(written, position, strict=True)) | reduced
        at = [axes[loop] for loop in range(loops)]
        read = [
            array.read([_index(index, at) for index in indices])
            for array, indices in zip(inputs, maps, strict=False)
        ]
        start = out.read(position)
        result = body(read, Running() if reduced else start, at)
        if isinstance(result, Scalar) and not reduced:
            return result
        if isinstance(result, Scalar) or result.how is None or result.term is None:
            raise _not_a_reduction()
        over = tuple(reduced.values())
        if result.how == "arith.addi":
            total = Scalar(dsl.sum(result.term.raw, over, wrap=True), out.bits)
        else:
            total = Scalar(_REDUCTIONS[result.how](result.term.signed, over), out.bits)
        if result.how == "arith.addi" and start.number == 0:
            return total
        return scalars.apply(result.how, [total, start], out.bits)

    return define(name, out.shape, out.bits, element)


def combine(
    name: str, operands: list[Scalar | Running], bits: int, predicate: int = 0
) -> Scalar | Running:
    """A scalar operation, one of whose operands may be a reduction's result so far."""
    plain = [operand for operand in operands if isinstance(operand, Scalar)]
    running = [operand for operand in operands if isinstance(operand, Running)]
    if not running:
        return scalars.apply(name, plain, bits, predicate)
    if name == "arith.subi" and plain and operands[0] is running[0]:
        name, plain = "arith.addi", [Scalar(-plain[0].raw, bits)]
    if name not in _REDUCTIONS or len(plain) != 1 or running[0].how not in (None, name):
        raise _not_a_reduction()
    earlier = running[0].term
    return Running(name, scalars.apply(name, [earlier, *plain], bits) if earlier else plain[0])


def run_block(
    block: Any,
    arguments: Sequence[Scalar | Running | None],
    result: int,
    outer: Mapping[SSAValue, Array | Scalar],
    loops: Sequence[dsl.Axis],
) -> Scalar | Running:
    """One value that a block yields. Only what that value depends on is looked at."""
    operations = list(block.ops)
    if (
        not operations
        or len(arguments) != len(block.args)
        or result >= len(operations[-1].operands)
    ):
        raise UserError("its body does not take and yield a value for each operand and result.")
    wanted = operations[-1].operands[result]
    needed = {wanted}
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.results):
            needed.update(operation.operands)
    known = dict(zip(block.args, arguments, strict=True))

    def value(name: SSAValue) -> Scalar | Running:
        found = known.get(name) or outer.get(name)
        if not isinstance(found, Scalar | Running):
            raise UserError("its body reads another result, or a value that is not a scalar.")
        return found

    for operation in operations:
        if needed.isdisjoint(operation.results):
            continue
        bits = scalars.width(operation.results[0].type)
        if operation.name == "linalg.index" and 0 <= operation.dim.value.data < len(loops):
            made: Scalar | Running = Scalar.of(loops[operation.dim.value.data], bits)
        elif operation.name == "arith.constant":
            made = literal(operation, bits)
        elif operation.name in scalars.OPERATIONS:
            operands = [value(name) for name in operation.operands]
            made = combine(operation.name, operands, bits, predicate_of(operation))
        else:
            raise UserError(f"{operation.name} cannot stand in its body like this.")
        known[operation.results[0]] = made
    return value(wanted)


def literal(operation: Any, bits: int) -> Scalar:
    return Scalar.of(int(wrap(operation.value.value.data)), bits)


def predicate_of(operation: Any) -> int:
    return int(operation.predicate.value.data) if operation.name == "arith.cmpi" else 0


def _not_a_reduction() -> UserError:
    return UserError("a reduction must combine its output once by addi, maxsi or minsi.")


def _index(expression: AffineExpr, loops: Sequence[dsl.Axis]) -> Any:
    match expression:
        case AffineDimExpr() if expression.position < len(loops):
            return loops[expression.position]
        case AffineConstantExpr():
            return expression.value
        case AffineBinaryOpExpr():
            a, b = _index(expression.lhs, loops), _index(expression.rhs, loops)
            match expression.kind:
                case AffineBinaryOpKind.Add:
                    return a + b
                case AffineBinaryOpKind.Mul:
                    return a * b
                case AffineBinaryOpKind.Mod:
                    return a % b
                case AffineBinaryOpKind.FloorDiv:
                    return a // b
                case AffineBinaryOpKind.CeilDiv:
                    return (a + b - 1) // b
    raise UserError(f"the index {expression} has a symbol. Make it a constant.")
