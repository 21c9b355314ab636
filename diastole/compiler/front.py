"""Runs the passes from an algorithm to loop nests, and remembers their results for each workload.

They see little of the machine but the array's shape, so a search over other knobs runs them once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.stages import Graph
from diastole.compiler.nest.lowering import lower
from diastole.compiler.nest.nest import Nest
from diastole.compiler.options import Options
from diastole.compiler.passes import GraphPass, graph_passes
from diastole.dsa.hardware import Hardware

REMEMBERED_SHAPES = 128


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    nests: tuple[Nest, ...]
    """One for each of the graph's stages."""
    unmapped: Graph
    """The graph before its last pass, which pads and copies work to suit the array."""


@dataclass
class _Results:
    """By the passes that made them."""

    graphs: dict[tuple[GraphPass, ...], Graph] = field(default_factory=dict)
    lowered: dict[tuple[GraphPass, ...], Lowered] = field(default_factory=dict)


_RESULTS: WeakKeyDictionary[Workload, _Results] = WeakKeyDictionary()


def lower_workload(
    workload: Workload,
    hardware: Hardware,
    options: Options,
    stationary: Mapping[str, str],
    version_1: bool = False,
) -> Lowered:
    """The arguments are those of `graph_passes`."""
    results = _RESULTS.setdefault(workload, _Results())
    passes = graph_passes(hardware, options, stationary, version_1)
    if passes not in results.lowered:
        for count in range(1, len(passes)):
            if passes[:count] not in results.graphs:
                source = results.graphs.get(passes[: count - 1], workload)
                results.graphs[passes[:count]] = passes[count - 1](source)
        unmapped = results.graphs[passes[:-1]]
        graph = passes[-1](unmapped)
        if len(results.lowered) >= REMEMBERED_SHAPES:
            del results.lowered[next(iter(results.lowered))]
        nests = lower(graph, Datapath.of(hardware, options.pack))
        results.lowered[passes] = Lowered(graph, nests, unmapped)
    return results.lowered[passes]
