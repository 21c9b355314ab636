"""A study with its workloads and its technology loaded."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.importers.load import load_workload
from diastole.compiler.layers import inspect_workload
from diastole.dsa.cost.technology import device, load_technology
from diastole.loop import versions
from diastole.loop.evaluate import Evaluator
from diastole.loop.pool import Gate
from diastole.loop.records import WorkloadInfo
from diastole.loop.study import Study, StudyWorkload
from diastole.loop.workers.base import Evaluators


@dataclass(frozen=True)
class Problem:
    workloads: tuple[WorkloadInfo, ...]
    evaluators: Evaluators
    gate: Gate
    notes: tuple[str, ...] = ()


def load_problem(study: Study) -> Problem:
    part = device(study.device) if study.device else None
    technology = load_technology(study.technology or (part.family if part else None))
    basis = technology.fingerprint, study.clock_mhz, versions.compiler_version()
    infos: list[WorkloadInfo] = []
    evaluators, notes = {}, []
    for entry, weight in zip(study.entries, study.weights, strict=True):
        workload = _load(entry)
        name = _unique(entry.name or workload.name, [info.name for info in infos])
        key = versions.digest(workload.fingerprint(), *basis)
        evaluators[key] = Evaluator(workload, technology, study.clock_mhz)
        notes += [f"{name}: {note}" for note in workload.notes]
        infos.append(
            WorkloadInfo(
                name=name,
                key=key,
                macs=workload.macs,
                weight=weight,
                rate_hz=entry.rate_hz,
                max_latency_ms=entry.max_latency_ms,
                arguments=_arguments(entry),
                host_ops=tuple(workload.host.ops) if workload.host else (),
                layer_features=_layer_features(workload),
            )
        )
    gate = Gate(technology, study.clock_mhz, part, study.limits.max_area_mm2)
    return Problem(tuple(infos), evaluators, gate, tuple(notes))


def _load(entry: StudyWorkload) -> Workload:
    if isinstance(entry.source, Workload):
        return entry.source
    return load_workload(
        entry.source, shapes=entry.shapes, calibrate=entry.calibrate, allow_host=entry.allow_host
    )


def _unique(name: str, taken: Sequence[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def pricing_arguments(study: Study) -> tuple[str, ...]:
    """The options that select the study's technology, device and clock."""
    options = {
        "--tech": study.technology and _from_anywhere(study.technology),
        "--device": study.device,
        "--clock-mhz": study.clock_mhz,
    }
    return tuple(str(word) for option in options.items() if option[1] for word in option)


def _from_anywhere(name: str | os.PathLike[str]) -> str:
    return os.path.abspath(name) if Path(name).is_file() else str(name)


def _arguments(entry: StudyWorkload) -> tuple[str, ...]:
    """What loads the workload on a command line, from any folder."""
    words = ["WORKLOAD.py" if isinstance(entry.source, Workload) else _from_anywhere(entry.source)]
    for name, shape in entry.shapes.items():
        words += ["--shape", f"{name}={'x'.join(map(str, shape))}"]
    if entry.calibrate:
        words += ["--calibrate", os.path.abspath(entry.calibrate)]
    return (*words, *["--allow-host"] * entry.allow_host)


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
