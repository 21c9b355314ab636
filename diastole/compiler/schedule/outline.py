"""A program in outline: its nests in the order in which they run, with the loops around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Begin, End, Graph, Stage
from diastole.compiler.nest.nest import Nest

Item: TypeAlias = Nest | Begin | End
PIECE_SUFFIX = ".ahead"
"""With a number, it names a piece that is cut off a stage, or its copy for a later band."""


class Margins(NamedTuple):
    """Bytes beside a tensor that are touched, though they mean nothing."""

    before: int = 0
    after: int = 0


class Bands(NamedTuple):
    """Consecutive stages, by name, that run band by band."""

    first: str
    last: str
    size: int
    """How much of the last stage's outermost loop one band covers."""
    staggered: bool = False
    """The first stage runs a band ahead of the others."""
    rolling: bool = False
    """The rows that two bands share are kept, and not computed twice."""


class Halo(NamedTuple):
    """The start of a band's buffer, which holds rows of the band before."""

    size_bytes: int
    copy: Nest
    """Brings them there from the buffer's end, once its last reader has run."""


class Segment(NamedTuple):
    """A stage outside every loop, or the stages of an outermost loop."""

    stages: range
    iterations: int = 1


def size_bytes(tensor: ir.Tensor) -> int:
    return tensor.size * tensor.dtype.size_bytes


@dataclass(frozen=True, eq=False)
class Outline:
    """Stages go by their numbers in `nests`."""

    graph: Graph
    items: tuple[Item, ...]
    bands: tuple[Bands, ...] = ()
    band_tensors: frozenset[ir.Tensor] = frozenset()
    """Each holds one band of a tensor that is never whole."""
    staggered_tensors: frozenset[ir.Tensor] = frozenset()
    """Those of them that are written while the array is busy, and so need banks of their own."""
    margins: Mapping[ir.Tensor, Margins] = field(default_factory=dict)
    halos: Mapping[ir.Tensor, Halo] = field(default_factory=dict)
    """For the buffers of rolling bands."""
    origins: tuple[int, ...] = ()
    """With bands: the number that each stage, or the first of its group, had without them."""

    @staticmethod
    def of(graph: Graph, nests: Sequence[Nest]) -> "Outline":
        lowered = iter(nests)
        items = (next(lowered) if isinstance(item, Stage) else item for item in graph.items)
        return Outline(graph, tuple(items))

    @cached_property
    def nests(self) -> tuple[Nest, ...]:
        return tuple(item for item in self.items if isinstance(item, Nest))

    @cached_property
    def loops_around(self) -> tuple[tuple[Segment, ...], ...]:
        """For each stage, outermost first."""
        around: list[list[Segment]] = []
        begun: list[tuple[int, int]] = []
        for item in self.items:
            if isinstance(item, Nest):
                around.append([])
            elif isinstance(item, Begin):
                begun.append((len(around), item.count))
            else:
                first, count = begun.pop()
                for loops in around[first:]:
                    loops.insert(0, Segment(range(first, len(around)), count))
        return tuple(map(tuple, around))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        outermost = (
            loops[0] if loops else Segment(range(stage, stage + 1))
            for stage, loops in enumerate(self.loops_around)
        )
        return tuple(dict.fromkeys(outermost))

    @cached_property
    def repetitions(self) -> tuple[int, ...]:
        """How often each stage runs."""
        times = [1] * len(self.nests)
        for stage, loops in enumerate(self.loops_around):
            for loop in loops:
                times[stage] *= loop.iterations
        return tuple(times)

    @cached_property
    def reported_layers(self) -> tuple[str, ...]:
        """The layer that each stage counts towards."""
        layers = {stage.name: layer for stage, layer in self.graph.reported_layers.items()}
        names = (nest.stage.name for nest in self.nests)
        return tuple(layers.get(name) or layers[name.rpartition(PIECE_SUFFIX)[0]] for name in names)

    @cached_property
    def uses(self) -> dict[ir.Tensor, list[tuple[int, int]]]:
        """The stage and the operand of each use of a tensor that is written, in order."""
        written = {nest.operands[-1].tensor for nest in self.nests}
        uses: dict[ir.Tensor, list[tuple[int, int]]] = {t: [] for t in self.graph.persistent}
        for stage, nest in enumerate(self.nests):
            for number, operand in enumerate(nest.operands):
                if operand.tensor in written or operand.tensor in uses:
                    uses.setdefault(operand.tensor, []).append((stage, number))
        return uses

    @cached_property
    def lifetimes(self) -> dict[ir.Tensor, range]:
        """The stages during which each of those tensors must keep its value."""
        return {tensor: self._lifetime(tensor) for tensor in self.uses}

    def _lifetime(self, tensor: ir.Tensor) -> range:
        """A tensor lives all through a loop, unless each iteration makes it and uses it up."""
        if tensor in self.graph.persistent:
            return range(len(self.nests))
        uses = self.uses[tensor]
        first, last = uses[0][0], uses[-1][0]
        start, stop = first, last + 1
        for stage, number in uses:
            moves = self.nests[stage].operands[number].moves
            for depth, loop in enumerate(self.loops_around[stage]):
                gathers = stage == first and any(moves[depth : depth + 1])
                rolls = tensor in self.halos and loop == self.loops_around[last][-1]
                if gathers or rolls or first not in loop.stages:
                    start, stop = min(start, loop.stages.start), max(stop, loop.stages.stop)
        return range(start, stop)

    def padded_bytes(self, tensor: ir.Tensor) -> int:
        return size_bytes(tensor) + sum(self.margins.get(tensor, ()))
