"""MLIR's `arith` operations on integers, as DSL values."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import IndexType, IntegerType

from diastole import dsl
from diastole.compiler.dsl.values import expression
from diastole.dsa.errors import UserError


@dataclass(frozen=True, eq=False)
class Scalar:
    """An integer of `bits` bits. Higher bits of `raw` mean nothing, so sums need no wrapping."""

    raw: dsl.Value
    bits: int

    @staticmethod
    def of(value: dsl.Operand, bits: int) -> "Scalar":
        return Scalar(dsl.Value(expression(value)), bits)

    @property
    def signed(self) -> dsl.Value:
        half, (low, high) = 1 << (self.bits - 1), self.raw.bounds
        if -half <= low and high < half:
            return self.raw
        return ((self.raw + half) & (2 * half - 1)) - half

    @property
    def unsigned(self) -> dsl.Value:
        low, high = self.raw.bounds
        if low >= 0 and high < 1 << self.bits:
            return self.raw
        if self.bits == 32:
            raise UserError("a value may be 2**31 or more as unsigned. Use the signed operation.")
        if self.bits == 8:
            # An int8 plus an offset, so that products of it can go to the array.
            return (self.signed ^ -128) + 128
        return self.raw & ((1 << self.bits) - 1)

    @property
    def unsigned_order(self) -> dsl.Value:
        """A value that compares as the unsigned one does."""
        return self.raw ^ dsl.i32.low if self.bits == 32 else self.unsigned

    @property
    def number(self) -> int | None:
        low, high = self.signed.bounds
        return low if low == high else None


def width(kind: object) -> int:
    """The bits of an integer type. An `index` has 32."""
    if isinstance(kind, IndexType):
        return 32
    if not isinstance(kind, IntegerType) or not 1 <= kind.width.data <= 32:
        raise UserError(f"the type {kind} is not an integer of up to 32 bits. Quantize the model.")
    return int(kind.width.data)


def _divisor(b: Scalar) -> int:
    if b.number is None or b.number < 1:
        raise UserError("the accelerator divides only by a positive constant.")
    return b.number


def _quotient(a: Scalar, b: Scalar) -> dsl.Value:
    """Rounded toward zero."""
    return (a.signed + (a.signed < 0) * (_divisor(b) - 1)) // _divisor(b)


def _logical_shift(a: Scalar, b: Scalar) -> dsl.Value:
    if a.bits < 32:
        return a.unsigned >> b.unsigned
    return (a.raw >> b.raw) & ~((dsl.i32.low >> b.raw) << 1)


_RING = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
}
"""The low bits of their results depend only on the low bits of their operands."""


def _on_raw(function: Callable[[Any, Any], Any]) -> Callable[[Scalar, Scalar], dsl.Value]:
    return lambda a, b: function(a.raw, b.raw)


_FUNCTIONS: dict[str, Callable[..., dsl.Value]] = {
    **{name: _on_raw(function) for name, function in _RING.items()},
    "shli": lambda a, b: a.raw << (b.signed & 31),
    "shrsi": lambda a, b: a.signed >> (b.signed & 31),
    "shrui": _logical_shift,
    "maxsi": lambda a, b: dsl.maximum(a.signed, b.signed),
    "minsi": lambda a, b: dsl.minimum(a.signed, b.signed),
    "maxui": lambda a, b: dsl.select(a.unsigned_order > b.unsigned_order, a.raw, b.raw),
    "minui": lambda a, b: dsl.select(a.unsigned_order < b.unsigned_order, a.raw, b.raw),
    "divsi": _quotient,
    "remsi": lambda a, b: a.signed - _quotient(a, b) * _divisor(b),
    "floordivsi": lambda a, b: a.signed // _divisor(b),
    "divui": lambda a, b: a.unsigned // _divisor(b),
    "remui": lambda a, b: a.unsigned % _divisor(b),
    "select": lambda test, a, b: dsl.select(test.unsigned, a.raw, b.raw),
    "extsi": lambda a: a.signed,
    "extui": lambda a: a.unsigned,
    "trunci": lambda a: a.raw,
    "index_cast": lambda a: a.signed,
}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
OPERATIONS = frozenset(f"arith.{name}" for name in (*_FUNCTIONS, "cmpi"))


def apply(name: str, operands: list[Scalar], bits: int, predicate: int = 0) -> Scalar:
    """One of `OPERATIONS`. Predicates are numbered eq, ne, four signed, four unsigned."""
    if name != "arith.cmpi":
        return Scalar(_FUNCTIONS[name.removeprefix("arith.")](*operands), bits)
    a, b = (x.signed if predicate < 6 else x.unsigned_order for x in operands)
    return Scalar((operator.eq, operator.ne, *_ORDERS, *_ORDERS)[predicate](a, b), bits)
