"""The accumulator: two banks of int32 rows, each with a read port and a write port.

The array's sums are added here, one row a cycle:

    cycle 0  request     1  SRAM read     2  old row registered     3  add, SRAM write

The last row of one pass may be the first of the next, so an update can need the result of either
of the two before it, which have not reached the SRAM when it reads. Both are forwarded.

With `single_port_accumulator` a bank is two memories of one port, for even and for odd rows, and
the write waits for cycle 4. The matrix engine keeps its reads and writes apart, and a row then
returns after two cycles, or after four or more. A vector's write waits while its memory is read.
"""

from itertools import chain
from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import accumulator_sram
from diastole.rtl import ports
from diastole.rtl.banks import Access, locate
from diastole.rtl.gating import Stages
from diastole.rtl.library import Platform
from diastole.rtl.logic import delay, pick, pieces, wire
from diastole.rtl.sram import SramWrapper

UPDATE_CYCLES = 3
"""From announcing a row to its sums."""
VECTOR_READ_CYCLES = 3


class _Write(NamedTuple):
    """A vector as one memory takes it, while `enable` is high."""

    enable: Value
    word: Value
    mask: Value
    data: Value


class Accumulator(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._row_vectors = hardware.cols // hardware.vector_lanes
        self._part_bits = exact_log2(self._row_vectors)
        super().__init__(
            {
                "update": In(ports.row_update(hardware)),
                "sums": In(signed(ports.sum_bits(hardware.rows))).array(hardware.cols),
                "read": In(ports.vector_read(hardware)),
                "write": In(ports.vector_write(hardware)),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware = self._hardware
        memory = accumulator_sram(hardware)
        srams = [SramWrapper(memory) for _ in range(memory.count)]
        rows = [sram.read_data for sram in srams]
        updates, update = self._locate(m, "update", self.update)
        needs_old, updated, totals = self._add(m, updates, update, rows)
        reads, read = self._locate(m, "read", self.read)
        self._select_vector(m, reads, read, rows)

        for bank, (sram, write) in enumerate(zip(srams, self._writes(m, read), strict=True)):
            m.submodules[f"bank{bank}"] = sram
            m.d.comb += sram.access(
                read=update.hits[bank] & needs_old | read.hits[bank],
                read_address=Mux(read.hits[bank], read.word, update.word),
                write=updated.hits[bank] | write.enable,
                write_address=Mux(write.enable, write.word, updated.word),
            )
            m.d.comb += [
                sram.write_mask.eq(Mux(write.enable, write.mask, -1)),
                sram.write_data.eq(Mux(write.enable, write.data, totals)),
            ]
        return m

    def _writes(self, m: Module, read: Access) -> list[_Write]:
        """The vector engine's write to each memory."""
        port, hardware = self.write, self._hardware
        part, row = port.address[: self._part_bits], port.address[self._part_bits :]
        lanes = Cat(Mux(part == n, port.mask, 0) for n in range(self._row_vectors))

        def kept(name: str, enable: Value, holds: bool) -> list[_Write]:
            stages, owned = Stages(m, name, enable, holds), Mux(enable, port.banks, 0)
            access = locate(m, stages, name, row, owned, hardware.accumulator_bank_rows)
            mask = stages.delay(lanes, f"{name}_lanes")
            data = stages.delay(port.data, f"{name}_vector").replicate(self._row_vectors)
            return [_Write(hit, access.word, mask, data) for hit in access.hits]

        if not hardware.single_port_accumulator:
            return kept("write", port.enable, hardware.clock_gating)
        # Even rows and odd rows have a register each, in which a write can wait.
        even = kept("even_write", port.enable & ~row[0], holds=True)
        odd = kept("odd_write", port.enable & row[0], holds=True)
        writes = []
        for number, write in enumerate(chain.from_iterable(zip(even, odd, strict=True))):
            waits, is_read = Signal(name=f"write{number}_waits"), read.hits[number]
            m.d.sync += waits.eq((write.enable | waits) & is_read)
            enable = wire(m, (write.enable | waits) & ~is_read, f"write{number}")
            writes.append(write._replace(enable=enable, word=write.word[1:]))
        return writes

    def _locate(self, m: Module, name: str, port: Any) -> tuple[Stages, Access]:
        """The pipeline behind a port, and the memory and the word of its request."""
        hardware, row = self._hardware, port.address[self._part_bits :]
        stages = Stages(m, name, port.enable, hardware.clock_gating)
        owned = Mux(port.enable, port.banks, 0)
        access = locate(m, stages, name, row, owned, hardware.accumulator_bank_rows)
        if hardware.single_port_accumulator:
            odd = stages.delay(row[0], f"{name}_odd")
            hits = Cat(Cat(hit & ~odd, hit & odd) for hit in access.hits)
            access = Access(wire(m, hits, f"{name}_halves"), Cat(odd, access.bank), access.word[1:])
        return stages, access

    def _add(
        self, m: Module, updates: Stages, reading: Access, rows: list[Value]
    ) -> tuple[Value, Access, Value]:
        """Whether the update in cycle 1 reads its SRAM, and the one that writes, with its row."""
        selecting = _later(m, updates, reading, 2)
        adding = _later(m, updates, selecting, 3)
        follows = [
            (reading.hits & stage.hits).any() & (reading.word == stage.word)
            for stage in (selecting, adding)
        ]
        adds = updates.delay(~self.update.replace, "adds")
        from_last = updates.delay(adds & follows[0], "from_last", 2, stage=1)
        from_second_last = updates.delay(follows[1], "from_second_last", stage=1)
        keeps = updates.delay(adds, "keeps", stage=1)
        stored = pieces(pick(m, selecting.bank, rows, "stored"), 32)
        single_port = self._hardware.single_port_accumulator
        written = []
        for column, sums in enumerate(self.sums):
            last = Signal(32, name=f"last{column}")
            old = Mux(keeps, Mux(from_second_last, last, stored[column]), 0)
            old = updates.delay(old, f"old{column}", stage=2)
            old = old if single_port else Mux(from_last, last, old)
            total = wire(m, (old + sums)[:32], f"total{column}")
            m.d.comb += last.eq(updates.delay(total, f"kept{column}", stage=UPDATE_CYCLES))
            written.append(last if single_port else total)
        writing = _later(m, updates, adding, 4) if single_port else adding
        return adds & ~follows[1], writing, Cat(written)

    def _select_vector(self, m: Module, reads: Stages, read: Access, rows: list[Value]) -> None:
        part = reads.delay(self.read.address[: self._part_bits], "read_part", 2)
        index = Cat(part, reads.delay(read.bank, "read_from", stage=1))
        vectors = pieces(Cat(rows), 32 * self._hardware.vector_lanes)
        vector = reads.delay(pick(m, index, vectors, "selected"), "read_vector", stage=2)
        m.d.comb += Cat(self.read.data).eq(vector)


def _later(m: Module, updates: Stages, access: Access, cycle: int) -> Access:
    """An update as it stands in `cycle`, given the cycle before."""
    return Access(
        delay(m, access.hits, f"hits{cycle}", reset=True),
        updates.delay(access.bank, f"bank{cycle}_number", stage=cycle - 1),
        updates.delay(access.word, f"word{cycle}", stage=cycle - 1),
    )
