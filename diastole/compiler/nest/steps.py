"""Giving the passes of the lanes their slots and the order of their loops."""

from collections.abc import Sequence

from diastole.compiler.graph.stages import (
    OnArray,
    Ref,
    points,
)
from diastole.compiler.nest.banks import Banks, alternating_banks
from diastole.compiler.nest.nest import (
    Access,
    Location,
    Slot,
    Use,
    VectorStep,
)
from diastole.compiler.nest.operands import Operands
from diastole.compiler.nest.passes import Pass, Temporary

FILTER_TAPS_PER_CYCLE = 5


class Steps:
    """Makes one stage's steps, and the slots that they need."""

    def __init__(self, operands: Operands) -> None:
        self.loops, self.operands, self.accesses = (
            operands.loops,
            operands.operands,
            operands.accesses,
        )
        self.stage, self.datapath = self.loops.stage, self.loops.datapath
        self.slots: list[Slot] = []
        self.banks: Banks = {}

    def of(
        self, passes: list[Pass], total: Temporary | None, result: Access
    ) -> tuple[VectorStep, ...]:
        """Give temporaries slots: one that has been read for the last time is used again."""
        if self.datapath.single_port_accumulator and not self.loops.halves:
            sums = total if self.stage.uses_array else None
            self.banks = alternating_banks(passes, sums, self._array_steps())
        last_read = {source: n for n, made in enumerate(passes) for source in made.sources}
        homes = {total: self.new_slot(total)} if total else {}
        unused: list[Slot] = []
        steps = []
        for number, made in enumerate(passes):
            sources: list[Location | None] = [
                homes[source] if isinstance(source, Temporary)
                else self.accesses[source, Use.VECTOR] if isinstance(source, Ref)
                else None
                for source in made.sources
            ]  # fmt: skip
            for source in dict.fromkeys(made.sources):
                if isinstance(source, Temporary) and last_read[source] == number:
                    unused.append(homes[source])
            loops = self.loops.of(made.out.axes)
            if made is not passes[-1] and made.out not in homes:
                # A reduction writes early, so it must not land on what it has yet to read.
                fits = (
                    s
                    for s in unused
                    if (s.loops, s.bank) == (loops, self.banks.get(made.out))
                    and not s.second_half
                    and not (made.reduced and s in sources)
                )
                homes[made.out] = next(fits, None) or self.new_slot(made.out)
                unused = [slot for slot in unused if slot != homes[made.out]]
            reduced = self.loops.of(made.reduced)
            order = (*self._by_rereads(reduced, sources), *self._by_rereads(loops, sources))
            if not reduced and self._shares_a_port(homes.get(made.out), sources):
                order = tuple(sorted(loops, key=lambda loop: (loop not in self._streamed(), -loop)))
            steps.append(
                VectorStep(made, tuple(sources), homes.get(made.out, result), order, len(reduced))
            )
        return tuple(steps)

    def new_slot(self, temporary: Temporary) -> Slot:
        loops, bank = self.loops.of(temporary.axes), self.banks.get(temporary)
        self.slots.append(Slot(len(self.slots), loops, bank, temporary.second_half))
        return self.slots[-1]

    def _array_steps(self) -> float:
        """Roughly the array's cycles for as many results as there are lanes."""
        stage, datapath = self.stage, self.datapath
        taps = points(stage.reduced)
        if isinstance(stage.kind, OnArray):
            depth = points(stage.kind.depth)
            cycles: float = taps // depth * -(-depth // datapath.rows)
        else:
            cycles = max(1, taps / FILTER_TAPS_PER_CYCLE)
        return cycles * points(stage.pooled) * datapath.lanes / datapath.cols

    def _shares_a_port(self, out: Slot | None, sources: Sequence[Location | None]) -> bool:
        """Whether a step keeps its pace only along the loop in which the array's sums alternate."""
        alternate = self.datapath.single_port_accumulator and self.stage.uses_array
        banks = [source.bank for source in sources if isinstance(source, Slot)]
        return alternate and out is not None and out.bank in banks

    def _streamed(self) -> list[int]:
        """The loops along which the stationary operand stays the same."""
        (stays,) = (o.strides for o in self.operands if o.use is Use.STATIONARY)
        return [loop for loop, stride in enumerate(stays) if not stride and loop != self.loops.lane]

    def _by_rereads(self, loops: Sequence[int], sources: Sequence[Location | None]) -> list[int]:
        """Innermost go the loops that make the fewest bytes be read again."""
        operands = [
            self.operands[source.operand] for source in sources if isinstance(source, Access)
        ]

        def rereads(loop: int) -> tuple[int, int]:
            return sum(o.bits for o in operands if o.strides[loop]), -loop

        return sorted(loops, key=rereads)
