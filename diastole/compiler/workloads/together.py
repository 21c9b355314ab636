"""Several workloads as one."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.dsl.copying import copied


def together(parts: Mapping[str, dsl.Workload]) -> dsl.Workload:
    """One workload that does all of `parts`. Each part's name goes before its own names."""
    inputs: list[ir.Tensor] = []
    outputs: dict[str, ir.Tensor] = {}
    for prefix, part in parts.items():
        copies = copied((*part.inputs, *part.tensors), functools.partial(_prefixed, prefix))
        inputs += [copies[tensor] for tensor in part.inputs]
        outputs |= {f"{prefix}.{name}": copies[tensor] for name, tensor in part.outputs.items()}

    def sample(generator: np.random.Generator) -> dict[str, ir.Array]:
        return {
            f"{prefix}.{name}": array
            for prefix, part in parts.items()
            for name, array in part.random_inputs(int(generator.integers(2**32))).items()
        }

    return dsl.Workload(outputs, inputs=inputs, sample=sample)


def _prefixed(prefix: str, tensor: ir.Tensor) -> ir.Tensor:
    layer = tensor.layer and f"{prefix}.{tensor.layer}"
    return replace(tensor, name=f"{prefix}.{tensor.name}", layer=layer)
