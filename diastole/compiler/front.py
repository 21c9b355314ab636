"""The passes from an algorithm to loop nests, remembered for each workload.

They see only the array's shape, so a search over other knobs runs them once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.graph.build import build_graph
from diastole.compiler.graph.fusion import fuse
from diastole.compiler.graph.layout import Layouts, Shape
from diastole.compiler.graph.slicing import slice_stage
from diastole.compiler.graph.stages import Graph
from diastole.compiler.nest.lowering import lower
from diastole.compiler.nest.nest import Nest
from diastole.compiler.options import Options
from diastole.dsa.hardware import Hardware

MOST_POOLED_POINTS = 64
REMEMBERED_SHAPES = 128
_STATIONARY = {"auto": "", "ws": "weights", "is": "input"}


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    nests: tuple[Nest, ...]
    """One for each of the graph's stages."""


@dataclass
class _Memory:
    built: Graph
    fused: dict[object, Layouts] = field(default_factory=dict)
    lowered: dict[object, Lowered] = field(default_factory=dict)


_MEMORY: WeakKeyDictionary[Workload, _Memory] = WeakKeyDictionary()


def lower_workload(
    workload: Workload, hardware: Hardware, options: Options, stationary: Mapping[str, str]
) -> Lowered:
    """`stationary` fixes that operand for the stages that it names."""
    if workload not in _MEMORY:
        _MEMORY[workload] = _Memory(build_graph(workload).expand(slice_stage))
    memory = _MEMORY[workload]
    # A fused pool's window must lie in the accumulator whole, beside its temporaries. It cannot
    # lie along the array's columns, where a stationary input has its pixels.
    room = 0 if options.dataflow == "is" else hardware.accumulator_bank_rows // 2
    pool_points = next((size for size in (MOST_POOLED_POINTS, 16, 4) if size <= room), 0)
    fusion = options.fuse, pool_points
    shape = Shape(hardware.rows, hardware.cols, hardware.vector_lanes, options.pack)
    key = fusion, shape, options.dataflow, tuple(stationary.items())
    if key not in memory.lowered:
        # Fusion comes before layout, so that layout sees all that a stage reads and writes.
        if fusion not in memory.fused:
            fused = fuse(memory.built, compute=options.fuse, pool_points=pool_points)
            memory.fused[fusion] = Layouts(fused.named())
        graph = memory.fused[fusion].on(shape, _STATIONARY[options.dataflow], stationary)
        graph.check()
        if len(memory.lowered) >= REMEMBERED_SHAPES:
            del memory.lowered[next(iter(memory.lowered))]
        memory.lowered[key] = Lowered(graph, tuple(lower(stage, shape) for stage in graph.stages))
    return memory.lowered[key]
