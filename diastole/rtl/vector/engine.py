"""The vector engine: three units behind one pair of scratchpad ports.

It takes an instruction only when the last one ends, so nothing in the lanes carries settings along.
With `early_start`, a `Vector` may follow one whose result it does not read before that has drained.
"""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa import isa
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields, ports
from diastole.rtl.gating import only_while, under_way
from diastole.rtl.library import Platform
from diastole.rtl.logic import any_of, one_of, wire
from diastole.rtl.vector.pointwise import Pointwise
from diastole.rtl.vector.table import TableLoader
from diastole.rtl.vector.transposer import Transposer


class VectorEngine(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        port_bytes = ports.vector_port_bytes(hardware)
        super().__init__(
            {
                "issue": In(ports.issue(isa.Engine.VECTOR, hardware)),
                "read": Out(ports.window_read(hardware, port_bytes)),
                "write": Out(ports.window_write(hardware, port_bytes)),
                "vector_read": Out(ports.vector_read(hardware)),
                "vector_write": Out(ports.vector_write(hardware)),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware = self._hardware
        pointwise, transposer, loader = (
            Pointwise(hardware),
            Transposer(hardware),
            TableLoader(hardware),
        )
        units: dict[str, wiring.Component]
        units = {"pointwise": pointwise, "transposer": transposer, "table_loader": loader}

        issue = self.issue
        accept = wire(m, issue.valid & issue.ready, "accept")
        opcode = fields.HEADER(issue.words[: fields.HEADER.size]).opcode
        kinds = (isa.Vector, isa.Transpose, isa.Table)
        for kind, (name, unit) in zip(kinds, units.items(), strict=True):
            most = 2 if hardware.early_start and unit is pointwise else 1
            running = under_way(m, f"{name}_running", unit.accept, unit.done, most)
            m.submodules[name] = only_while(running, unit, hardware)
            m.d.comb += [
                unit.accept.eq(accept & (opcode == isa.OPCODES[kind])),
                unit.words.eq(issue.words),
                unit.read.data.eq(self.read.data),
            ]
        m.d.comb += issue.done.eq(any_of(unit.done for unit in units.values()))
        if hardware.early_start:
            self._start_early(m, accept, pointwise, transposer.done | loader.done)
        else:
            busy = Signal()
            m.d.comb += issue.ready.eq(~busy | issue.done)
            m.d.sync += busy.eq(accept | ~issue.ready)

        _merge(m, self.read, [unit.read for unit in units.values()], ("address", "banks"))
        _merge(
            m, self.write, [pointwise.write, transposer.write], ("address", "banks", "data", "mask")
        )
        wiring.connect(m, loader.fill, pointwise.fill)
        wiring.connect(m, pointwise.vector_read, wiring.flipped(self.vector_read))
        wiring.connect(m, pointwise.vector_write, wiring.flipped(self.vector_write))
        return m

    def _start_early(self, m: Module, accept: Value, pointwise: Pointwise, moved: Value) -> None:
        """`moved` is the end of a `Transpose` or a `Table`, which overlap nothing."""
        issue, unfinished, was_draining = self.issue, Signal(range(3)), Signal()
        draining = wire(m, pointwise.drains | was_draining, "draining")
        m.d.sync += [
            unfinished.eq(unfinished + accept - issue.done),
            was_draining.eq(draining & ~accept),
        ]
        m.d.comb += [
            issue.ready.eq((unfinished == issue.done) | draining & pointwise.may_follow),
            issue.passes_on.eq(pointwise.passes_on | moved),
        ]


def _merge(m: Module, port: Any, requests: list[Any], names: tuple[str, ...]) -> None:
    """Drive `port` with whichever of `requests` is enabled."""
    enables = [request.enable for request in requests]
    m.d.comb += port.enable.eq(any_of(enables))
    for name in names:
        values = (getattr(request, name) for request in requests)
        m.d.comb += getattr(port, name).eq(one_of(enables, values))
