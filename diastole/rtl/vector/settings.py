"""The fields of a `Vector` that its points need on their way down the pipeline.

With `early_start` the last points of one instruction are still on their way when the next is
accepted. So each field waits in a first register, and moves to a second once the gap between the
two instructions has reached the stages that use it. Counted from the acceptance:

    stage                 last point of the old    first point of the new
    operands                        4                         9
    multiply and shift            5 to 9                  10 to 14
    combine to table             10 to 14                 15 to 19
    write                        15 to 17                 from 20
"""

import enum

from amaranth import Cat, Module, Signal, Value

from diastole.dsa.hardware import Hardware
from diastole.dsa.latency import VECTOR_OVERLAP_CYCLES
from diastole.rtl.logic import latch


class Turn(enum.IntEnum):
    """The cycle at whose end a field moves to its second register."""

    OPERANDS = 4
    PRODUCT = 9
    RESULTS = 14
    WRITES = VECTOR_OVERLAP_CYCLES


class Settings:
    """Without `early_start` each field has one register, which loads at `accept`."""

    def __init__(self, m: Module, accept: Value, hardware: Hardware) -> None:
        self._m, self._accept, self._overlaps = m, accept, hardware.early_start
        self._since = accept
        """Bit n is high n cycles after `accept`."""
        if self._overlaps:
            earlier = Signal(Turn.WRITES.value, name="accepted")
            self._since = Cat(accept, earlier)
            m.d.sync += earlier.eq(self._since)

    @property
    def have_moved(self) -> Value:
        """An instruction that is accepted in the next cycle finds the first registers free."""
        return ~self._since[: Turn.WRITES - 1].any()

    def changes(self, turn: Turn) -> Value:
        return self._since[turn] if self._overlaps else self._accept

    def hold(self, field: Value, name: str, turn: Turn) -> Value:
        """A field of the instruction at the port, from `turn` on."""
        return self.pass_on(latch(self._m, self._accept, field, name), name, turn)

    def pass_on(self, first: Value, name: str, turn: Turn) -> Value:
        """The same, for a field that has its first register already."""
        if not (self._overlaps and len(first)):
            return first
        return latch(self._m, self.changes(turn), first, f"{name}_in_use")

    def keep(self, field: Value, name: str) -> Value:
        """A field for a register elsewhere, which loads at one of the `changes`."""
        return latch(self._m, self._accept, field, name) if self._overlaps else field
