"""The compiler's passes, in their order and with the reasons for it.

Workload -> Graph    `graph_passes`: what is computed, in which stages, on which engines
Graph    -> Nests    each stage as loops; `front` runs the two and remembers their results
Nests    -> Program  `backend.Backend.attempt`: what stays on chip, tiles and buffers, instructions
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from diastole.compiler.graph.build import build_graph
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.fusion import fuse
from diastole.compiler.graph.group_scales import bundle_groups
from diastole.compiler.graph.in_place import update_in_place
from diastole.compiler.graph.layout import Layouts
from diastole.compiler.graph.outliers import separate_outliers
from diastole.compiler.graph.pruning import prune
from diastole.compiler.graph.slicing import slice_stage
from diastole.compiler.graph.stages import Graph
from diastole.compiler.graph.tables import tabulate
from diastole.compiler.options import Options
from diastole.dsa.hardware import Hardware

POOL_POINTS = (64, 16, 4)
"""The limits on a fused pool's window. They are few, so that many machines share one graph."""
_STATIONARY = {"auto": "", "ws": "weights", "is": "input"}


@dataclass(frozen=True)
class GraphPass:
    """A function and all that it is told. Equal passes make equal graphs of equal inputs."""

    function: Callable[..., Graph]
    settings: tuple[tuple[str, Hashable], ...]

    def __call__(self, source: Any) -> Graph:
        return self.function(source, **dict(self.settings))


def graph_passes(
    hardware: Hardware, options: Options, stationary: Mapping[str, str], version_1: bool = False
) -> tuple[GraphPass, ...]:
    """From a workload to its mapped graph. `stationary` fixes that operand for some stages.

    The passes that know least of the machine come first, so a search shares their results.
    With `version_1` the stages and loops are those that such a schedule file names.
    """
    pool_points = _pool_points(hardware, options)
    passes = [
        # One stage for each tensor and reduction, with affine indices and simplified arithmetic.
        _pass(build_graph, runtime_addresses=hardware.runtime_addresses, version_1=version_1),
        # Before fusion, which then lets each part's producer write it in place.
        _pass(slice_concatenations),
        # Before fusion, while every stage has one reduction and its own channels.
        _pass(prune, when=options.prune),
        # Before fusion, which then finds each bundle small enough for the accumulator.
        _pass(bundle_groups, when=options.fuse and not version_1, pool_points=pool_points),
        # Before layout, so that layout sees all that a stage reads and writes.
        _pass(fuse, compute=options.fuse, pool_points=pool_points),
        # After fusion, which makes the chains of arithmetic that a table can replace.
        _pass(tabulate),
        # Before layout, so that a stage's name does not depend on the array or on the copies.
        _pass(Graph.named),
        # After fusion, which moves reads later and so decides what a write would destroy.
        _pass(update_in_place, when=not version_1),
        # Before layout and after all else, since its slices follow the array's columns.
        _pass(
            separate_outliers,
            when=not version_1,
            columns=hardware.cols,
            filter_mode=hardware.filter_mode,
        ),
        # Last: it ties axes to rows and lanes, which no later rewrite could keep.
        _pass(
            lay_out,
            datapath=Datapath.of(hardware, options.pack, shuffles=not version_1),
            default=_STATIONARY[options.dataflow],
            stationary=tuple(stationary.items()),
        ),
    ]
    return tuple(each for each in passes if each is not None)


def _pass(
    function: Callable[..., Graph], when: bool = True, **settings: Hashable
) -> GraphPass | None:
    return GraphPass(function, tuple(settings.items())) if when else None


def _pool_points(hardware: Hardware, options: Options) -> int:
    """A fused pool's window must lie in the accumulator whole, beside its temporaries.

    It cannot lie along the array's columns, where a stationary input has its pixels.
    """
    rows = 0 if options.dataflow == "is" else hardware.accumulator_bank_rows // 2
    return next((size for size in POOL_POINTS if size <= rows), 0)


def slice_concatenations(graph: Graph) -> Graph:
    return graph.expand(slice_stage)


_LAYOUTS: WeakKeyDictionary[Graph, Layouts] = WeakKeyDictionary()


def lay_out(
    graph: Graph, datapath: Datapath, default: str, stationary: tuple[tuple[str, str], ...]
) -> Graph:
    if graph not in _LAYOUTS:
        _LAYOUTS[graph] = Layouts(graph, pieces=datapath.shuffles)
    return _LAYOUTS[graph].on(datapath, default, dict(stationary))
