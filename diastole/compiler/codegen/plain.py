"""Transfers of plain runs of bytes that belong to no tile: preloads, fences and the set-up."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from diastole.compiler.codegen.assembler import Assembler
from diastole.compiler.codegen.memory import ExternalMemory, Home, as_bytes
from diastole.compiler.dsl import ir
from diastole.compiler.schedule.constants import Whole
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.preloads import Transfer
from diastole.compiler.schedule.residency import Spot
from diastole.dsa import isa

CODED_SHARE = 0.75
"""Several constants in one transfer are coded if at least this much of them is real weights."""
_Transfer = TypeVar("_Transfer", isa.Load, isa.Store)


class Spread(NamedTuple):
    """A preload in equal parts, one for each iteration of a loop."""

    whole: isa.Load
    part_bytes: int
    rest: list[isa.Load]
    """What the parts leave over."""


class PlainTransfers:
    def __init__(self, assembler: Assembler, memory: ExternalMemory) -> None:
        self.assembler, self.memory, self.hardware = assembler, memory, memory.hardware

    def _run(
        self,
        kind: type[_Transfer],
        home: Home,
        start: int,
        address: int,
        size: int,
        step: int = 0,
        beats: int | None = None,
    ) -> _Transfer:
        """`size` bytes from `start` in `home`, which moves by `step` with the innermost repeat."""
        bank_bytes = self.hardware.bank_bytes
        first, last = address // bank_bytes, (address + size - 1) // bank_bytes
        offset, register = self.assembler.offset(home.offset + start, [step] if step else [])
        once, still = (1,) * isa.TRANSFER_LOOPS, (0,) * isa.TRANSFER_LOOPS
        place = isa.Place(address, first, last - first + 1)
        beats = beats or -(-size // self.hardware.bus_bytes)
        return kind(home.region, offset, register, home.end, place, size, beats, once, still, still)

    def preload(self, transfer: Transfer) -> isa.Load:
        constants, size = tuple(transfer.constants), transfer.size_bytes
        real = [c for c in constants if isinstance(c.source, ir.Constant) and c.source.prunable]
        codable = sum(constant.size_bytes for constant in real) >= CODED_SHARE * size
        key, make = tuple(c.key for c in constants), functools.partial(_joined, constants)
        home, _, beats = self.memory.blocks(key, 1, size, make, real[0].source if codable else None)
        load = self._run(isa.Load, home, 0, transfer.address, size, beats=beats)
        return dataclasses.replace(load, coded=beats is not None)

    def spread(self, transfer: Transfer, count: int) -> Spread:
        constants, size = tuple(transfer.constants), transfer.size_bytes
        key, make = tuple(c.key for c in constants), functools.partial(_joined, constants)
        home = self.memory.blocks(key, 1, size, make, None).home
        part = size // count // self.memory.alignment * self.memory.alignment
        done = count * part
        rest = []
        if done < size:
            rest.append(self._run(isa.Load, home, done, transfer.address + done, size - done))
        return Spread(self._run(isa.Load, home, 0, transfer.address, size), part, rest)

    def part(
        self, spread: Spread, number: int, strides: Sequence[int] = (), moves: Sequence[int] = ()
    ) -> isa.Load:
        """Part `number`, which moves on by so many parts as `Assembler.offset` takes them."""
        whole, step = spread.whole, spread.part_bytes
        gains = [each * step for each in strides], [each * step for each in moves]
        offset, register = self.assembler.offset(whole.offset + number * step, *gains)
        address, place_register = self.assembler.offset(whole.place.address + number * step, *gains)
        return dataclasses.replace(
            whole,
            offset=offset,
            register=register,
            place=dataclasses.replace(whole.place, address=address, register=place_register),
            run_bytes=step,
            beats=step // self.hardware.bus_bytes,
        )

    def fence(self, tensor: ir.Tensor, bank: int) -> isa.Load:
        """A load of one byte into a free bank, which makes later loads wait for earlier stores."""
        load = self._run(isa.Load, self.memory.home(tensor), 0, bank * self.hardware.bank_bytes, 1)
        return dataclasses.replace(load, fence=True)

    def emit_setup(
        self,
        initial: Mapping[ir.Tensor, ir.Constant],
        on_chip: Mapping[ir.Tensor, Spot],
        weights: Sequence[Transfer],
    ) -> None:
        """State in the workspace goes first, since it passes through the first bank."""
        for state, value in initial.items():
            if state not in on_chip:
                self._fill(self.memory.home(state), value)
        for state, value in initial.items():
            if state in on_chip:
                home, address = self.memory.home(value), on_chip[state].address
                self.assembler.emit(self._run(isa.Load, home, 0, address, size_bytes(value)))
        for transfer in weights:
            self.assembler.emit(self.preload(transfer))

    def _fill(self, home: Home, value: ir.Constant) -> None:
        """Of a state that is one number all over, such as an empty cache, one piece is stored."""
        size, emit = size_bytes(value), self.assembler.emit
        piece = self.hardware.bank_bytes // self.memory.alignment * self.memory.alignment
        uniform = size > piece and _is_uniform(value)
        if uniform:
            elements = piece // value.dtype.size_bytes
            source = self.memory.add_constant(piece, lambda: value.data.reshape(-1)[:elements])
            emit(self._run(isa.Load, source, 0, 0, piece))
        for start, length, step in self._pieces(size, piece):
            if not uniform:
                emit(self._run(isa.Load, self.memory.home(value), start, 0, length, step))
            emit(self._run(isa.Store, home, start, 0, length, step))

    def _pieces(self, size: int, piece: int) -> Iterator[tuple[int, int, int]]:
        """The start, the length and the step with the repeat of each."""
        whole, rest = divmod(size, piece)
        for _ in self.assembler.repeat(whole):
            yield 0, piece, piece if whole > 1 else 0
        if rest:
            yield whole * piece, rest, 0


def _is_uniform(value: ir.Constant) -> bool:
    return bool(value.data.min() == value.data.max())


def _joined(constants: Sequence[Whole]) -> ir.Array:
    parts = [(as_bytes(constant.make()), constant.size_bytes) for constant in constants]
    return np.concatenate([np.pad(data, (0, size - len(data))) for data, size in parts])
