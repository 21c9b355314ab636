"""The scratchpad: single-port banks behind ports that reach any window of bytes.

A line is `window_bytes` long, so a window lies in one even and one odd line. The even lines and
the odd lines are separate memories, each decoded on its own, which also lets a window straddle two
banks. There is no arbiter: bank ownership keeps engines apart, and an engine whose ports share a
bank makes them take turns. A request reaches its SRAMs in the next cycle, on every port.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import scratchpad_sram
from diastole.rtl import ports
from diastole.rtl.array import x_bytes
from diastole.rtl.banks import Access, locate
from diastole.rtl.gating import Stages
from diastole.rtl.library import Platform, Replicated
from diastole.rtl.logic import (
    any_of,
    delay,
    latch,
    one_of,
    pick,
    pieces,
    rotate_down,
    rotate_up,
    wire,
)
from diastole.rtl.matrix.tiles import w_bytes
from diastole.rtl.sram import SramWrapper

_HALVES = ("even", "odd")


class Selector(Replicated):
    """Takes the line of one bank, two cycles after `read` has sent that bank its address."""

    def __init__(self, banks: int, bits: int) -> None:
        members = {
            "read": In(1),
            "bank": In(range(banks)),
            "lines": In(bits).array(banks),
            "line": Out(bits),
        }
        super().__init__("diastole_selector", members)

    def build(self) -> Module:
        m = Module()
        selected = pick(m, delay(m, self.bank, "source"), self.lines, "selected")
        m.d.comb += self.line.eq(latch(m, delay(m, self.read, "was_read"), selected, "kept"))
        return m


class Scratchpad(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._sram = scratchpad_sram(hardware)
        self._line_bits = exact_log2(hardware.window_bytes)
        vector_bytes = ports.vector_port_bytes(hardware)
        super().__init__(
            {
                "x": In(ports.window_read(hardware, x_bytes(hardware))),
                "w": In(ports.window_read(hardware, w_bytes(hardware))),
                "vector_read": In(ports.window_read(hardware, vector_bytes)),
                "store": In(ports.window_read(hardware, hardware.bus_bytes)),
                "vector_write": In(ports.window_write(hardware, vector_bytes)),
                "load": In(ports.window_write(hardware, ports.load_port_bytes(hardware))),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        readers = {"x": self.x, "w": self.w, "source": self.vector_read, "store": self.store}
        writers = {"load": self.load, "result": self.vector_write}
        stages, accesses = {}, {}
        for name, port in (readers | writers).items():
            stages[name] = Stages(m, name, port.enable, self._hardware.clock_gating)
            accesses[name] = self._decode(m, stages[name], name, port)
        payloads = [self._align(m, stages[name], name, port) for name, port in writers.items()]
        # A bank has one writer at a time, so its two halves share the multiplexer of the data.
        loading = delay(m, Mux(self.load.enable, self.load.banks, 0), "loading")
        written = [
            wire(m, Mux(loads, *(data for data, _ in payloads)), f"written{bank}")
            for bank, loads in enumerate(loading)
        ]
        lines: list[list[Value]] = [[] for _ in _HALVES]
        for half, label in enumerate(_HALVES):
            words = [access[half].word for access in accesses.values()]
            for bank in range(self._hardware.banks):
                sram = m.submodules[f"bank{bank}_{label}"] = SramWrapper(self._sram)
                hits = {name: access[half].hits[bank] for name, access in accesses.items()}
                m.d.comb += [
                    sram.enable.eq(any_of(hits.values())),
                    sram.write.eq(any_of(hits[name] for name in writers)),
                    sram.address.eq(one_of(hits.values(), words)),
                    sram.write_data.eq(written[bank]),
                    sram.write_mask.eq(Mux(hits["load"], *(masks[half] for _, masks in payloads))),
                ]
                lines[half].append(sram.read_data)
        for name, port in readers.items():
            self._gather(m, stages[name], name, port, accesses[name], lines)
        return m

    def _decode(self, m: Module, stages: Stages, name: str, port: Any) -> list[Access]:
        """Where the even and the odd line of a window are. A line that it misses stays idle."""
        line, offset = port.address[self._line_bits :], port.address[: self._line_bits]
        spills = offset > self._hardware.window_bytes - len(port.data) // 8
        pairs = ((line + 1)[1 : len(line)], line[1:])
        accesses = []
        for half, label in enumerate(_HALVES):
            owned = Mux(port.enable & (spills | (line[0] == half)), port.banks, 0)
            accesses.append(
                locate(m, stages, f"{name}_{label}", pairs[half], owned, self._sram.words)
            )
        return accesses

    def _align(self, m: Module, stages: Stages, name: str, port: Any) -> tuple[Value, list[Value]]:
        """A write as its SRAMs take it: one line of data, and a byte mask for each half."""
        size_bytes, line_bytes = len(port.mask), self._hardware.window_bytes
        rotated = rotate_up(m, f"{name}_data", port.data, port.address[: exact_log2(size_bytes)], 8)
        data = latch(m, port.enable, rotated, f"{name}_line")
        mask = Cat(port.mask, Const(0, 2 * line_bytes - size_bytes))
        mask = rotate_up(m, f"{name}_mask", mask, port.address[: self._line_bits + 1], 1)
        mask = stages.delay(mask, f"{name}_mask")
        return data.replicate(line_bytes // size_bytes), pieces(mask, line_bytes)

    def _gather(
        self,
        m: Module,
        stages: Stages,
        name: str,
        port: Any,
        accesses: list[Access],
        lines: list[list[Value]],
    ) -> None:
        """Select the two lines of a read, then rotate its window out of them."""
        pair = []
        for label, access, outputs in zip(_HALVES, accesses, lines, strict=True):
            selector = m.submodules[f"{name}_{label}"] = Selector(len(outputs), self._sram.bits)
            m.d.comb += [selector.bank.eq(access.bank), selector.read.eq(access.hits.any())]
            m.d.comb += [a.eq(b) for a, b in zip(selector.lines, outputs, strict=True)]
            pair.append(selector.line)
        offset = stages.delay(port.address[: self._line_bits + 1], f"{name}_offset", 3)
        window = rotate_down(m, name, Cat(pair), offset, 8, len(port.data))
        m.d.comb += port.data.eq(stages.delay(window, f"{name}_window", stage=3))
