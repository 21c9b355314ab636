"""A study with its workloads and its technology loaded."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import tensor_bounds
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.importers.load import load_workload
from diastole.compiler.layers import inspect_workload
from diastole.dsa.cost import fabric_for
from diastole.dsa.cost.devices import device
from diastole.dsa.cost.technology_file import load_process
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.system_file import SystemFile, apply_system, load_system
from diastole.loop import versions
from diastole.loop.design import PRECISIONS, Design
from diastole.loop.evaluate import Evaluator
from diastole.loop.pool import Gate
from diastole.loop.records import Variant, WorkloadInfo
from diastole.loop.study import Study, StudyWorkload
from diastole.loop.workers.base import Evaluators

_SLOW_MHZ = 1.0
_MANY = 256
"""A constant with fewer elements is not worth hardware of its own."""
_CROSSBAR_KNOBS = frozenset(("banks", "window_bytes", "rows", "cols", "vector_lanes", "bus_bytes"))


@dataclass(frozen=True)
class Problem:
    workloads: tuple[WorkloadInfo, ...]
    evaluators: Evaluators
    gate: Gate
    hardware: Hardware
    """The study's, with the knobs that its memory system needs."""
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """What the default space does not vary: it has no price, or nothing here would use it."""


def load_problem(study: Study) -> Problem:
    part = device(study.device) if study.device else None
    technology = load_process(study.technology, study.device)
    if part:
        fabric_for(part, technology)
    system = load_system(study.system) if study.system else None
    shares_chip = len(study.entries) > 1
    basis = technology.fingerprint, study.clock_mhz, repr(system), versions.compiler_version()
    technology.check_priced(study.hardware)
    hardware, notes = _fitted(study, system) if system else (study.hardware, [])
    notes += [technology.caveat] if technology.caveat else []
    infos: list[WorkloadInfo] = []
    evaluators = {}
    # Where only some designs could look embeddings up, the host does so for all, for equal work.
    varied = study.space(["runtime_addresses"]).vary
    addresses = all(varied.get("runtime_addresses", [study.hardware.runtime_addresses]))
    for entry, weight in zip(study.entries, study.weights, strict=True):
        loaded = {
            design.precision: _load(entry, design, addresses) for design in _precisions(study)
        }
        workload = next(iter(loaded.values()))
        name = _unique(entry.name or workload.name, [info.name for info in infos])
        variants = {}
        for precision, each in loaded.items():
            key = versions.digest(each.fingerprint(), shares_chip and bool(each.updates), *basis)
            variants[precision] = Variant(key, each.error)
            evaluators[key] = Evaluator(each, technology, study.clock_mhz, system, shares_chip)
            notes += [f"{name}: {note}" for note in each.notes]
        first = next(iter(variants.values()))
        infos.append(
            WorkloadInfo(
                name=name,
                key=first.key,
                macs=workload.macs,
                weight=weight,
                rate_hz=entry.rate_hz,
                max_latency_ms=entry.max_latency_ms,
                arguments=_arguments(entry, study),
                host_ops=tuple(workload.host.ops) if workload.host else (),
                layer_features=_layer_features(workload),
                host_macs=workload.host.macs if workload.host else 0,
                error=first.error,
                variants=variants,
            )
        )
    if study.weighs_error and all(info.error is None for info in infos):
        raise UserError(
            "No workload has a measured error to limit or minimize. Give a float model, with "
            "--calibrate."
        )
    # A crossbar that the user has shaped is the user's to route.
    chooses_crossbar = not study.vary and _CROSSBAR_KNOBS.isdisjoint(study.fixed)
    gate = Gate(technology, study.clock_mhz, part, study.limits, infos, system, chooses_crossbar)
    left_out = (
        *technology.unpriced_features,
        *_unused(study, [e.workload for e in evaluators.values()]),
    )
    return Problem(tuple(infos), evaluators, gate, hardware, tuple(dict.fromkeys(notes)), left_out)


def _fitted(study: Study, system: SystemFile) -> tuple[Hardware, list[str]]:
    """The study's hardware with the knobs that `system` needs, and what the user should know."""
    vary = study.space().vary
    switched_off = {name: False for name in system.needed_knobs() if False in vary.get(name, ())}
    hardware = study.hardware.replace(**switched_off)
    # Any clock gives the same knobs, and each design converts the system at its own.
    fitted, notes = apply_system(system, hardware, _SLOW_MHZ, {*study.fixed, *vary})
    follows_clock = system.at(_SLOW_MHZ) != system.at(2 * _SLOW_MHZ)
    if follows_clock and not study.clock_mhz and "cycles" in study.objectives:
        notes += (
            f"The system {system.name} is given in time, so a slower clock takes fewer cycles. "
            "To compare designs by time, use the objective latency in place of cycles.",
        )
    return fitted.with_system(None), list(notes)


def _precisions(study: Study) -> Iterator[Design]:
    """A design for each precision in the study's space."""
    space = study.space()
    axes = [space.vary.get(name, [None]) for name in PRECISIONS]
    for values in itertools.product(*axes):
        yield space.base.replace(**dict(zip(PRECISIONS, values, strict=True)))


def _load(entry: StudyWorkload, design: Design, runtime_addresses: bool) -> Workload:
    precision = {name: value for name, value in design.choices().items() if name in PRECISIONS}
    if isinstance(entry.source, Workload):
        if precision:
            raise UserError(
                f"{entry.source.name} is already quantized, so its precision cannot vary. "
                "Give the study the float model instead."
            )
        return entry.source
    keywords = {**entry.importing, **precision}
    return load_workload(entry.source, runtime_addresses=runtime_addresses, **keywords)


def _unused(study: Study, workloads: Sequence[Workload]) -> Iterator[str]:
    """The settings that no design for these workloads would gain from changing."""
    tensors = [tensor for workload in workloads for tensor in workload.tensors]
    if not any(map(_holds_int4_weights, tensors)):
        yield "int4_weights"
    indexed = any(isinstance(tensor, ir.Gathered | ir.Updated) for tensor in tensors)
    if study.hardware.runtime_addresses or not indexed:
        yield "runtime_addresses"
    if not any(isinstance(tensor, ir.Constant) and tensor.size >= _MANY for tensor in tensors):
        yield "weight_coding"
    # Without a system, nothing says what the weights cost to fetch. Several displace each other.
    if not study.system or len(study.entries) > 1:
        yield "resident_weights"


def _holds_int4_weights(tensor: ir.Tensor) -> bool:
    if not isinstance(tensor, ir.Constant) or tensor.size < _MANY:
        return False
    low, high = tensor_bounds(tensor)
    return low >= -8 and high <= 7


def _unique(name: str, taken: Sequence[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def pricing_arguments(study: Study) -> tuple[str, ...]:
    """The options that select the study's technology, device, clock and memory system."""
    options = {
        "--tech": study.technology and _from_anywhere(study.technology),
        "--device": study.device,
        "--clock-mhz": study.clock_mhz,
        "--system": study.system and _from_anywhere(study.system),
    }
    return tuple(str(word) for option in options.items() if option[1] for word in option)


def _from_anywhere(name: str | os.PathLike[str]) -> str:
    on_disk = Path(name).is_file() or Path(name, "config.json").is_file()
    return os.path.abspath(name) if on_disk else str(name)


def _arguments(entry: StudyWorkload, study: Study) -> tuple[str, ...]:
    """What loads the workload on a command line, from any folder. Capitals stand for objects."""
    words = [_from_anywhere(entry.source) if _is_path(entry.source) else "WORKLOAD.py"]
    for name, value in entry.importing.items():
        flag = "--shape" if name == "shapes" else f"--{name.replace('_', '-')}"
        if name in study.vary or name == "example_inputs":
            continue
        if name == "calibrate":
            words += [flag, os.path.abspath(value) if _is_path(value) else "SAMPLES.npz"]
        elif isinstance(value, Mapping):
            for key, item in value.items():
                words += [flag, f"{key}={_spelt(item, 'x' if name == 'shapes' else ',')}"]
        else:
            words += [flag] if value is True else [flag, str(value)]
    return tuple(words)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _spelt(value: Any, separator: str) -> str:
    return separator.join(map(str, np.ravel(value).tolist()))


def _layer_features(workload: Workload) -> dict[str, list[float]]:
    """Logarithms of each layer's work and shape, then whether the array does it."""
    features = {}
    for layer in inspect_workload(workload):
        outputs = math.prod(layer.shape)
        channels = layer.shape[-1] if layer.shape else 1
        work = max(layer.macs, outputs)
        sizes = work, work / outputs, channels, outputs / channels, max(1, layer.size_bytes)
        features[layer.name] = [*map(math.log, sizes), float(layer.engine == "matrix")]
    return features
