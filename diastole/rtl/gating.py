"""Enables that are low while a block or a pipeline stage is idle, for `clock_gating`.

The Verilog keeps its one clock. Synthesis for a chip turns each enable into a gate, and an FPGA
uses the enable as it is. Without the knob these helpers build registers that load in every cycle.
"""

from amaranth import Elaboratable, EnableInserter, Module, Signal, Value

from diastole.dsa.hardware import Hardware
from diastole.rtl.logic import delay, latch, wire


class Stages:
    """The registers of a pipeline. If `gated`, each loads only when a valid item reaches it.

    `valid` has a bit for the first stage, or for each of the first few. The rest follow from them.
    """

    def __init__(self, m: Module, name: str, valid: Value, gated: bool) -> None:
        self._m, self._name, self._gated = m, name, gated
        self._valid = list(valid)

    def valid(self, stage: int) -> Value:
        """Whether an item stands at `stage`."""
        while len(self._valid) <= stage:
            name = f"{self._name}_valid{len(self._valid)}"
            self._valid.append(delay(self._m, self._valid[-1], name))
        return self._valid[stage]

    def delay(self, value: Value, name: str, cycles: int = 1, *, stage: int = 0) -> Value:
        """`value`, which stands at `stage`, `cycles` later. Between valid items it is stale."""
        if not self._gated or len(value) == 0:
            return delay(self._m, value, name, cycles)
        for cycle in range(cycles):
            label = name if cycle == cycles - 1 else f"{name}_{cycle}"
            value = latch(self._m, self.valid(stage + cycle), value, label)
        return value


def under_way(m: Module, name: str, accept: Value, done: Value, most: int) -> Value:
    """High from each `accept` until the cycle after its `done`, with up to `most` at a time."""
    count = Signal(range(most + 1), name=f"{name}_count")
    m.d.sync += count.eq(count + accept - done)
    return wire(m, accept | count.any() | delay(m, done, f"{name}_ended", reset=True), name)


def only_while(enable: Value, block: Elaboratable, hardware: Hardware) -> Elaboratable:
    """`block`, whose registers hold while `enable` is low if the machine has `clock_gating`.

    A reset still reaches them. Pulses must have left the block before `enable` falls. A
    `Replicated` module inside it is not affected, and needs an enable among its ports.
    """
    return EnableInserter(enable)(block) if hardware.clock_gating else block
