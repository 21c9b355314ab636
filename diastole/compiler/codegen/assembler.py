"""Collects instructions, and turns addresses that move with repeats into offset registers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diastole.dsa import isa


class OutOfRegistersError(Exception):
    """More addresses move at different rates than there are registers."""


@dataclass
class _Repeat:
    entry: list[int]
    """The registers' values when it starts."""
    strides: dict[int, int] = field(default_factory=dict)
    """What each register that is used inside gains per iteration."""


class _Iteration(NamedTuple):
    """Of a loop around whole stages."""

    number: int
    repeat: int | None
    """Its place among the open repeats, unless the loop is unrolled."""


class Mark(NamedTuple):
    """An assembler's state at one point."""

    length: int
    values: list[int]
    repeats: list[_Repeat]
    iterations: list[_Iteration]


class Assembler:
    """Registers are never reset. Their values are known here, and offsets make up for them."""

    def __init__(self, registers: int = isa.REGISTERS) -> None:
        self._registers = registers
        """How many it may use. The others are left for offsets that are known at run time."""
        self.instructions: list[isa.Instruction] = []
        self._values = [0] * isa.REGISTERS
        """At this point in the first iteration of every open repeat."""
        self._open: list[_Repeat] = []
        self._iterations: list[_Iteration] = []

    @property
    def depth(self) -> int:
        return len(self._open)

    def emit(self, instruction: isa.Instruction) -> None:
        self.instructions.append(instruction)

    def repeat(self, count: int, unroll: bool = False) -> Iterator[int]:
        """The iterations for which to emit a body: only the first if it is inside a `Repeat`."""
        if count < 2 or unroll or self.depth == isa.REPEAT_DEPTH:
            yield from range(count)
            return
        self.emit(isa.Repeat(count))
        self._open.append(_Repeat(list(self._values)))
        yield 0
        closed = self._open.pop()
        steps = []
        for register in range(1, isa.REGISTERS):
            stride, entry = closed.strides.get(register, 0), closed.entry[register]
            steps.append(stride - (self._values[register] - entry))
            self._values[register] = entry + count * stride
        self.emit(isa.Next(tuple(steps)))

    def loop(self, count: int, unroll: bool = False) -> Iterator[int]:
        """As `repeat`, for a loop around whole stages, with which their addresses may move."""
        depth = self.depth
        for number in self.repeat(count, unroll):
            self._iterations.append(_Iteration(number, depth if self.depth > depth else None))
            yield number
            self._iterations.pop()

    def offset(
        self, value: int, strides: Sequence[int], moves: Sequence[int] = ()
    ) -> tuple[int, int]:
        """An offset and a register that add up to `value`, plus so much per iteration.

        `strides` are for the innermost open repeats, and `moves` for the loops around the stage,
        outermost first.
        """
        gains = [0] * (self.depth - len(strides)) + list(strides)
        for iteration, move in zip(self._iterations, moves, strict=False):
            if iteration.repeat is None:
                value += iteration.number * move
            else:
                gains[iteration.repeat] = move
        if not any(gains):
            return value, 0
        wanted = list(zip(self._open, gains, strict=True))
        for register in range(1, self._registers):
            if all(repeat.strides.get(register, stride) == stride for repeat, stride in wanted):
                for repeat, stride in wanted:
                    repeat.strides[register] = stride
                return value - self._values[register], register
        raise OutOfRegistersError

    def mark(self) -> Mark:
        repeats = [_Repeat(repeat.entry, dict(repeat.strides)) for repeat in self._open]
        return Mark(len(self.instructions), list(self._values), repeats, list(self._iterations))

    def rewind(self, mark: Mark) -> None:
        """Forget all that came after `mark`."""
        del self.instructions[mark.length :]
        self._values, self._open, self._iterations = mark.values, mark.repeats, mark.iterations
