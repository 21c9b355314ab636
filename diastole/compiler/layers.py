"""Figures by layer of the user's model."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.front import lower_workload
from diastole.compiler.graph.stages import Graph, Stage, points
from diastole.compiler.options import Options
from diastole.compiler.schedule.residency import Residency, size_bytes
from diastole.dsa.cost.events import count_events
from diastole.dsa.hardware import BANDWIDTH_STEPS, Hardware
from diastole.dsa.program import Program
from diastole.sim.timing import Timing


@dataclass(frozen=True)
class LayerInfo:
    name: str
    shape: tuple[int, ...]
    """Of its result."""
    macs: int
    size_bytes: int
    """Of what it reads from other layers, its constants and its result."""
    engine: str


@dataclass(frozen=True)
class LayerReport:
    """A layer as it runs, with the layers that were fused into it."""

    name: str
    engine: str
    macs: int
    cycles: int
    causes: dict[str, int]
    """They add up to `cycles`."""
    bytes_loaded: int
    bytes_stored: int
    bound_cycles: int
    """The least that it could take alone: all MACs or lanes busy, and each byte moved once."""


def _engine(stages: list[Stage]) -> str:
    return "matrix" if any(stage.mapped.stationary for stage in stages) else "vector"


def inspect_workload(workload: Workload, hardware: Hardware | None = None) -> tuple[LayerInfo, ...]:
    """The workload's layers and the engine of each, with no scheduling."""
    stages: dict[str, list[Stage]] = defaultdict(list)
    for stage in lower_workload(workload, hardware or Hardware(), Options(), {}).graph.stages:
        stages[stage.layers[0]].append(stage)
    tensors: dict[str, list[ir.Tensor]] = defaultdict(list)
    for tensor in workload.tensors:
        if isinstance(tensor, ir.Computed):
            tensors[tensor.layer or tensor.name].append(tensor)
    layers = []
    for name, macs in workload.layer_macs.items():
        own = tensors[name]
        sources = {_unshaped(source) for tensor in own for source in tensor.sources()}
        size = sum(map(size_bytes, {*sources.difference(own), own[-1]}))
        layers.append(LayerInfo(name, own[-1].shape, macs, size, _engine(stages[name])))
    return tuple(layers)


def _unshaped(tensor: ir.Tensor) -> ir.Tensor:
    while isinstance(tensor, ir.Reshaped):
        tensor = tensor.source
    return tensor


def layer_reports(
    workload: Workload, residency: Residency, program: Program, timing: Timing
) -> tuple[LayerReport, ...]:
    graph = residency.graph
    stages: dict[str, list[Stage]] = defaultdict(list)
    for stage, name in graph.reported_layers.items():
        stages[name].append(stage)
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    loaded: Counter[str] = Counter()
    stored: Counter[str] = Counter()
    events = count_events(program).layers
    for name, part, counted in zip(program.layer_names, timing.layers, events, strict=True):
        causes[name].update(part.causes)
        loaded[name] += counted.bytes_loaded
        stored[name] += counted.bytes_stored
    macs = _macs(workload, graph)
    reports = []
    for name, own in stages.items():
        bound = _bound_cycles(own, macs[name], residency)
        cycles = causes[name].total()
        figures = macs[name], cycles, dict(causes[name]), loaded[name], stored[name], bound
        reports.append(LayerReport(name, _engine(own), *figures))
    return tuple(reports)


def _macs(workload: Workload, graph: Graph) -> Counter[str]:
    """Each of the model's layers counts where it is reported, or else where it was fused."""
    owners = {
        layer: name for stage, name in graph.reported_layers.items() for layer in stage.layers
    }
    owners.update({name: name for name in graph.reported_layers.values()})
    macs: Counter[str] = Counter()
    for layer, count in workload.layer_macs.items():
        macs[owners.get(layer, "")] += count
    return macs


def _bound_cycles(stages: list[Stage], macs: int, residency: Residency) -> int:
    hardware, times = residency.hardware, residency.graph.repetitions
    array = vector = loads = stores = 0
    for stage in stages:
        results = points((*stage.axes, *stage.pooled)) * times[stage]
        on_array = bool(stage.mapped.stationary)
        array += on_array * results * points(stage.reduced)
        vector += results * (1 if on_array else points(stage.reduced))
        touched: dict[ir.Tensor, int] = {}
        for ref in stage.refs:
            if ref.tensor not in residency.banks and not ref.guards:
                touched[ref.tensor] = min(ref.tensor.size, points(ref.axes))
        loads += times[stage] * sum(size * t.dtype.size_bytes for t, size in touched.items())
        written = points(stage.axes) * stage.out.dtype.size_bytes
        stores += times[stage] * written * (stage.out not in residency.banks)
    return max(
        -(-min(array, macs) // (hardware.rows * hardware.cols)),
        -(-vector // hardware.vector_lanes),
        -(-max(loads, stores) * BANDWIDTH_STEPS // hardware.bandwidth_steps),
    )
