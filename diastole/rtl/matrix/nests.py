"""The loops of a `Matrix`: the outer four for the tile side, the inner two for the stream side."""

from amaranth import Cat, Const, Module, Mux, Signal, Value

from diastole.dsa import isa, latency
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields
from diastole.rtl.logic import data_register, latch, wire
from diastole.rtl.loops import ActiveLanes, Move, Nest, walk

DATA_CYCLES = 1 + latency.READ_CYCLES
"""From a step of either side to its window."""
_INNER = isa.STREAM_LOOPS


class Nests:
    """The loops of both sides, and the registers that take a field from one to the other."""

    def __init__(self, m: Module, matrix: fields.Fields, accept: Value, hardware: Hardware) -> None:
        self._m = m
        self.accept, self.handover = accept, Signal(name="handover")
        self.step = Signal(name="step")
        """A point streams."""
        self.outer = Nest(m, "outer", matrix.counts[_INNER:], accept)
        counts = self._hold(matrix.counts[:_INNER], "count")
        self.inner = Nest(m, "inner", counts, self.handover)
        """It counts outputs."""
        last = Cat(Const(0, _INNER), self.outer.last)
        self.depth = ActiveLanes(m, "depth", matrix.depth, hardware.rows, accept).count(last)
        self.width = ActiveLanes(m, "width", matrix.width, hardware.cols, accept).count(last)

        self.filters, self.points, emits = Const(0), self.inner.move, Const(1)
        """Whether the tile side has a filter, and how the stream side's points move."""
        if hardware.filter_mode:
            self.filters = latch(m, accept, matrix.filter.present, "filters")
            self.points, emits = self._raster(matrix)
        m.d.comb += [self.outer.step.eq(self.handover), self.inner.step.eq(self.step & emits)]

    def carry(self, value: Value, name: str) -> Value:
        """A field of the instruction whose pass is streaming."""
        return latch(self._m, self.handover, self._hold([value], name)[0], name)

    def walk(self, name: str, start: Value, strides: list[Value], move: Move) -> Value:
        """An affine function of all six loops, where `move` steps the inner two."""
        m = self._m
        base = walk(m, f"{name}_pass", start, strides[_INNER:], self.accept, self.outer.move)
        held = self._hold(strides[:_INNER], f"{name}_stride")
        return walk(m, name, base, held, self.handover, move)

    def _hold(self, values: list[Value], name: str) -> list[Value]:
        return [latch(self._m, self.accept, v, f"next_{name}{n}") for n, v in enumerate(values)]

    def _raster(self, matrix: fields.Fields) -> tuple[Move, Value]:
        """How points move, and which of them complete an output.

        A plain product is the raster in which every point does.
        """
        m, pattern = self._m, matrix.filter
        line = wire(m, Mux(pattern.present, pattern.line, matrix.counts[0]), "line")
        along, across = (Mux(pattern.present, step, 1) for step in pattern.steps)
        line, along, across = self._hold([line, along, across * line], "period")
        first_output = Mux(self.filters, self.depth, 1)

        line_ends = self._every("line_ends", line, line)
        line_begins = self._every("line_begins", first_output, across)
        goes_on = self._every("goes_on", first_output, along, restart=line_begins)
        emits = Mux(self.inner.first[0], line_begins, goes_on)
        return Move(self.step, Cat(~line_ends, line_ends)), wire(m, emits, "emits")

    def _every(self, name: str, first: Value, period: Value, restart: Value | None = None) -> Value:
        """High at point number `first` of a pass, and `period` points after that or `restart`."""
        m = self._m
        held = latch(m, self.handover, period, f"{name}_period")
        left = data_register(max(len(first), len(period)), f"{name}_left")
        due = data_register(1, name)
        with m.If(self.handover):
            m.d.sync += [left.eq(first), due.eq(first == 1)]
        with m.Elif(self.step & (due if restart is None else due | restart)):
            m.d.sync += [left.eq(held), due.eq(held == 1)]
        with m.Elif(self.step):
            m.d.sync += [left.eq(left - 1), due.eq(left == 2)]
        return due
