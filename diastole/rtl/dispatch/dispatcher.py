"""Joins the sequencer, the relocator, the scoreboard and the four queues."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.rtl import ports
from diastole.rtl.dispatch.queue import Queue
from diastole.rtl.dispatch.relocator import Relocator
from diastole.rtl.dispatch.scoreboard import Scoreboard
from diastole.rtl.dispatch.sequencer import Sequencer
from diastole.rtl.library import Platform


class Dispatcher(wiring.Component):
    """It has an issue port for each engine, under the engine's name."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        issues = {engine.name.lower(): Out(ports.issue(engine, hardware)) for engine in Engine}
        page, progress = In(ports.page_write(hardware)), Out(ports.progress())
        register, ordered = In(ports.register_write()), In(len(ports.BASE_BUFFERS))
        super().__init__(
            {**issues, "page": page, "progress": progress, "register": register, "ordered": ordered}
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware, progress = self._hardware, self.progress
        sequencer = m.submodules.sequencer = Sequencer(hardware)
        relocator = m.submodules.relocator = Relocator(hardware)
        scoreboard = m.submodules.scoreboard = Scoreboard(hardware)
        wiring.connect(m, wiring.flipped(self.page), sequencer.page)
        wiring.connect(m, wiring.flipped(self.register), relocator.register)
        odd_cycle = Signal()
        if hardware.single_port_queues:
            m.d.sync += odd_cycle.eq(~odd_cycle)
        m.d.comb += [
            sequencer.odd_cycle.eq(odd_cycle),
            relocator.ordered.eq(self.ordered),
            sequencer.full.eq(scoreboard.full),
            sequencer.busy.eq(scoreboard.busy),
            relocator.word_in.eq(sequencer.word),
            relocator.tag_in.eq(sequencer.tag),
            scoreboard.claim.eq(sequencer.claim),
            scoreboard.address.eq(sequencer.address),
            scoreboard.commit.eq(relocator.commit),
            scoreboard.banks.eq(relocator.banks),
            scoreboard.fence.eq(relocator.fence),
            progress.halted.eq(sequencer.halted),
            progress.illegal.eq(sequencer.illegal),
            progress.fetch_stall.eq(sequencer.fetch_stall),
            progress.queue_stall.eq(sequencer.queue_stall),
            progress.dispatch_at.eq(sequencer.address),
            progress.busy.eq(scoreboard.busy),
        ]
        for engine in Engine:
            issue, released = getattr(self, engine.name.lower()), scoreboard.released[engine]
            queue = m.submodules[f"{engine.name.lower()}_queue"] = Queue(engine, hardware)
            m.d.comb += [
                queue.odd_cycle.eq(odd_cycle),
                queue.word.eq(relocator.word),
                queue.tag.eq(relocator.tag),
                issue.words.eq(queue.words),
                issue.valid.eq(queue.staged & released),
                queue.take.eq(issue.valid & issue.ready),
                scoreboard.accept[engine].eq(queue.take),
                scoreboard.done[engine].eq(issue.done),
                progress.bank_stalls[engine].eq(queue.staged & ~released & issue.ready),
                progress.engine_at[engine].eq(scoreboard.oldest[engine]),
            ]
        if hardware.early_start:
            m.d.comb += [
                scoreboard.weight_banks.eq(relocator.weight_banks),
                scoreboard.passes_on[Engine.MATRIX].eq(self.matrix.passes_on),
                scoreboard.passes_on[Engine.VECTOR].eq(self.vector.passes_on),
                scoreboard.passes_on[Engine.STORE].eq(self.store.passes_on),
                self.matrix.may_stream.eq(scoreboard.may_stream),
            ]
        return m
