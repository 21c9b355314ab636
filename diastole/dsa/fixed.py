"""The arithmetic of the vector engine and the DSL, on int64 arrays that hold int32 values."""

import enum

import numpy as np
import numpy.typing as npt

Values = npt.NDArray[np.int64]
INT32_MIN = -(1 << 31)
INT32_MAX = (1 << 31) - 1


class Alu(enum.IntEnum):
    """An operation on two int32 values. Results wrap; comparisons give 0 or 1."""

    PASS = 0
    """The first operand."""
    ADD = 1
    SUB = 2
    RSUB = 3
    """The second minus the first."""
    MIN = 4
    MAX = 5
    AND = 6
    OR = 7
    XOR = 8
    LT = 9
    LE = 10
    EQ = 11
    NE = 12
    SHL = 13
    """Shift left by the low five bits of the second."""
    CLZ = 14
    """Leading zeros of the first: 0 for a negative value and 32 for zero."""


class Rounding(enum.IntEnum):
    """How `scale` brings a 64-bit product back to 32 bits."""

    FLOOR = 0
    """Shift right and keep the low 32 bits. With no shift this is the wrapping multiply."""
    ONCE = 1
    """Round to nearest with ties away from zero, and saturate."""
    TWICE = 2
    """Round the first 31 bits of the shift with ties upward and the rest as ONCE; saturate."""


def wrap(values: npt.ArrayLike) -> Values:
    """The low 32 bits, as signed values."""
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def alu(op: Alu, first: npt.ArrayLike, second: npt.ArrayLike = 0) -> Values:
    """`op` applied elementwise."""
    a, b = np.asarray(first, np.int64), np.asarray(second, np.int64)
    match op:
        case Alu.PASS:
            return a
        case Alu.RSUB:
            return wrap(b - a)
        case Alu.SHL:
            return wrap(a << (b & 31))
        case Alu.CLZ:
            return wrap(32 - np.frexp(a & 0xFFFFFFFF)[1])
    return wrap(_UFUNCS[op](a, b))


_UFUNCS: dict[Alu, np.ufunc] = {
    Alu.ADD: np.add,
    Alu.SUB: np.subtract,
    Alu.MIN: np.minimum,
    Alu.MAX: np.maximum,
    Alu.AND: np.bitwise_and,
    Alu.OR: np.bitwise_or,
    Alu.XOR: np.bitwise_xor,
    Alu.LT: np.less,
    Alu.LE: np.less_equal,
    Alu.EQ: np.equal,
    Alu.NE: np.not_equal,
}


def scale(
    value: npt.ArrayLike, multiplier: npt.ArrayLike, shift: npt.ArrayLike, rounding: Rounding
) -> Values:
    """`value * multiplier / 2**shift`, from the exact product. The shift's low six bits count.

    TWICE with a shift of `31 + n` is a doubling high multiply, then a rounding shift by `n`.
    """
    product = np.asarray(value, np.int64) * np.asarray(multiplier, np.int64)
    bits = np.asarray(shift, np.int64) & 63
    if rounding is Rounding.FLOOR:
        return wrap(product >> bits)
    if rounding is Rounding.TWICE:
        first = np.minimum(bits, 31)
        product, bits = _halves_up(product, first), bits - first
    # One less moves a negative tie, and nothing else, to the next result down.
    rounded = _halves_up(product - ((product < 0) & (bits > 0)), bits)
    return np.asarray(np.minimum(np.maximum(rounded, INT32_MIN), INT32_MAX), np.int64)


def _halves_up(values: Values, bits: Values) -> Values:
    last_bit = np.minimum(bits, 1)
    return np.asarray(((values >> (bits - last_bit)) + last_bit) >> last_bit)
