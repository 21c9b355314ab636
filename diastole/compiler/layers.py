"""Figures by layer of the user's model."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.front import Lowered, lower_workload
from diastole.compiler.graph.stages import Graph, Stage, points
from diastole.compiler.needs import Needs, layer_needs, total
from diastole.compiler.options import Options
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.rough import touched_bytes
from diastole.compiler.schedule.routes import route
from diastole.dsa import isa
from diastole.dsa.bus import stated_system
from diastole.dsa.cost.events import count_events
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Region
from diastole.dsa.program import Program
from diastole.sim.timing import Timing

NEARLY_ALL = 0.9
"""Memory bounds a layer whose bus is busy for this share of the time of its busiest engine."""
_Route: TypeAlias = tuple[Region, type[isa.Transfer]]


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
    """The least that its algorithm could take alone, whatever the lowering."""
    skipped_macs: int = 0
    """Those of `macs` that were pruned or optimized away, or that reach no output."""
    memory_cycles: int = 0
    """How long its transfers keep the bus busy."""
    bound_by: str = ""
    """What limits it as it runs: array, vector or memory."""

    @property
    def useful_macs(self) -> int:
        return self.macs - self.skipped_macs


def _engine(stages: list[Stage]) -> str:
    return "matrix" if any(stage.uses_array for stage in stages) else "vector"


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
    workload: Workload, lowered: Lowered, program: Program, timing: Timing
) -> tuple[LayerReport, ...]:
    graph, hardware = lowered.graph, program.hardware
    stages: dict[str, list[Stage]] = defaultdict(list)
    for stage, name in graph.reported_layers.items():
        stages[name].append(stage)
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    for name, part in zip(program.layer_names, timing.layers, strict=True):
        causes[name].update(part.causes)
    owners = _owners(graph)
    macs: Counter[str] = Counter()
    for layer, count in workload.layer_macs.items():
        macs[owners.get(layer, "")] += count
    needs, traffic = needed_work(workload, lowered, program), _traffic(program)
    reports = []
    for name, own in stages.items():
        bus_cycles = memory_cycles(traffic[name].on_bus, hardware)
        reports.append(
            LayerReport(
                name=name,
                engine=_engine(own),
                macs=macs[name],
                cycles=causes[name].total(),
                causes=dict(causes[name]),
                bytes_loaded=traffic[name].loaded,
                bytes_stored=traffic[name].stored,
                bound_cycles=bound_cycles(needs[name], hardware),
                skipped_macs=macs[name] - needs[name].macs,
                memory_cycles=bus_cycles,
                bound_by=_bound_by(causes[name], bus_cycles),
            )
        )
    return tuple(reports)


def _owners(graph: Graph) -> dict[str, str]:
    """Each of the model's layers counts where it is reported, or else where it was fused."""
    reported = graph.reported_layers
    owners = {layer: name for stage, name in reported.items() for layer in stage.layers}
    return owners | {name: name for name in reported.values()}


def _bound_by(causes: Counter[str], bus_cycles: int) -> str:
    busy = {"array": causes["array"] + causes["weights"], "vector": causes["vector"]}
    waiting = causes["loads"] + causes["stores"] + causes["fetch"]
    if max(waiting, bus_cycles / NEARLY_ALL) >= max(busy.values()):
        return "memory"
    return max(busy, key=busy.__getitem__)


def needed_work(workload: Workload, lowered: Lowered, program: Program) -> dict[str, Needs]:
    """What the algorithm needs of each reported layer, less what the compiler did away with.

    Pruning, folding and narrower storage lower these figures. No lowering can raise them.
    """
    owners = _owners(lowered.graph)
    asked: dict[str, list[Needs]] = {name: [Needs()] for name in owners.values()}
    for layer, needs in layer_needs(workload).items():
        asked.get(owners.get(layer, ""), []).append(needs)
    products: Counter[str] = Counter()
    for stage, times in lowered.unmapped.repetitions.items():
        products[owners.get(stage.layers[0], "")] += times * _products(stage)
    lane_operations: Counter[str] = Counter()
    for name, events in zip(program.layer_names, count_events(program).layers, strict=True):
        lane_operations[name] += events.vector_ops
    traffic, constant_bytes = _traffic(program), Counter[str]()
    for nest in lowered.nests:
        constants = (each for each in nest.operands if isinstance(each.tensor, ir.Constant))
        size = sum(touched_bytes(nest, operand) for operand in constants)
        constant_bytes[owners[nest.stage.layers[0]]] += size * lowered.graph.repetitions[nest.stage]
    needed = {}
    for name, parts in asked.items():
        done = Needs(
            macs=products[name],
            lane_cycles=lane_operations[name],
            input_bytes=traffic[name].by_region[Region.INPUTS],
            constant_bytes=constant_bytes[name],
            output_bytes=traffic[name].by_region[Region.OUTPUTS],
            terms=products[name],
        )
        needed[name] = Needs(*map(min, total(parts), done))
    # One layer may load another's constants, so what coding and the set-up save is shared out.
    whole = total(needed.values()).constant_bytes
    on_bus = sum(layer.on_bus[Region.CONSTANTS, isa.Load] for layer in traffic.values())
    if on_bus >= whole:
        return needed
    return {
        name: needs._replace(constant_bytes=needs.constant_bytes * on_bus // whole)
        for name, needs in needed.items()
    }


def _products(stage: Stage) -> int:
    summed = {node for reduction in stage.reductions for node in ir.walk(reduction.body)}
    return sum(points(stage.free[node]) for node in summed if isinstance(node, ir.Scale))


def bound_cycles(needs: Needs, hardware: Hardware) -> int:
    """The time of the scarcest resource: the array's cells, the lanes or the memory."""
    moved = {
        (Region.INPUTS, isa.Load): needs.input_bytes,
        (Region.CONSTANTS, isa.Load): needs.constant_bytes,
        (Region.OUTPUTS, isa.Store): needs.output_bytes,
    }
    return max(
        -(-(needs.macs + needs.terms) // (hardware.rows * hardware.cols)),
        -(-needs.lane_cycles // hardware.vector_lanes),
        memory_cycles(moved, hardware),
    )


def memory_cycles(moved: Mapping[_Route, int], hardware: Hardware) -> int:
    """How long the busier direction of the bus, or a memory that shares the two, takes."""
    busy: dict[object, float] = defaultdict(float)
    for (region, direction), size in moved.items():
        cycles = size * route(region, hardware).byte_cycles
        busy[direction] += cycles
        if route(region, hardware).shared:
            busy[stated_system(hardware).holder(region)] += cycles
    return math.ceil(max(busy.values(), default=0))


@dataclass
class _Traffic:
    loaded: int = 0
    stored: int = 0
    by_region: Counter[Region] = field(default_factory=Counter)
    on_bus: Counter[_Route] = field(default_factory=Counter)
    """The bytes of whole beats."""


def _traffic(program: Program) -> dict[str, _Traffic]:
    traffic: dict[str, _Traffic] = defaultdict(_Traffic)
    names = dict(zip(program.layer_starts, program.layer_names, strict=True))
    layer, times = traffic[program.layer_names[0]], [1]
    for index, instruction in enumerate(program.instructions):
        layer = traffic[names[index]] if index in names else layer
        match instruction:
            case isa.Repeat():
                times.append(times[-1] * instruction.count)
            case isa.Next():
                times.pop()
            case isa.Transfer():
                runs = times[-1] * math.prod(instruction.counts)
                size = runs * instruction.run_bytes
                if isinstance(instruction, isa.Load):
                    layer.loaded += size
                else:
                    layer.stored += size
                layer.by_region[instruction.region] += size
                on_bus = runs * instruction.beats * program.hardware.bus_bytes
                layer.on_bus[instruction.region, type(instruction)] += on_bus
    return traffic
