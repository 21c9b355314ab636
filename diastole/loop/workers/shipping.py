"""Evaluators as bytes, so that a worker needs none of the user's files."""

import functools
import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import Bounded, tensor_bounds
from diastole.compiler.dsl.workload import Workload
from diastole.loop.workers.base import Evaluators


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, *, lazy: bool) -> None:
        super().__init__(file)
        self._lazy = lazy

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Workload):
            # Sources first: then no tensor is reached through a chain of thousands of others.
            # The host's steps stay behind, since cycles and RTL checks concern the accelerator.
            kept = "name", "inputs", "sample", "meaningful", "updates", "repeats"
            named = {key: getattr(value, key) for key in kept}
            return _workload, (value.tensors, value.outputs, named)
        if isinstance(value, ir.Constant):
            make = value.make
            if not self._lazy:
                # The compiler reads a constant's bounds, so cycles would change without them.
                make = Bounded(functools.partial(np.asarray, value.data), tensor_bounds(value))
            constant = functools.partial(ir.Constant, layer=value.layer, prunable=value.prunable)
            return constant, (value.name, value.shape, value.dtype, make)
        return super().reducer_override(value)


def _workload(_tensors: object, outputs: dict[str, ir.Tensor], named: dict[str, Any]) -> Workload:
    return Workload(outputs, **named)


def pack(evaluators: Evaluators) -> bytes:
    """Constants travel as the recipes that make them, or as arrays if a recipe cannot travel."""
    try:
        return _pack(evaluators, lazy=True)
    except (pickle.PicklingError, TypeError):
        return _pack(evaluators, lazy=False)


def _pack(evaluators: Evaluators, *, lazy: bool) -> bytes:
    file = io.BytesIO()
    _Packer(file, lazy=lazy).dump(dict(evaluators))
    return file.getvalue()


@functools.lru_cache(maxsize=2)
def unpack(packed: bytes) -> Evaluators:
    """Cached, because the compiler keeps what it learns about each `Workload` object."""
    evaluators: Evaluators = pickle.loads(packed)
    return evaluators
