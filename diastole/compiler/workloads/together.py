"""Several workloads as one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.dsl import indices, ir


def together(parts: Mapping[str, dsl.Workload]) -> dsl.Workload:
    """One workload that does all of `parts`. Each part's name goes before its own names."""
    inputs: list[ir.Tensor] = []
    outputs: dict[str, ir.Tensor] = {}
    for prefix, part in parts.items():
        copies = _prefixed(part, prefix)
        inputs += [copies[tensor] for tensor in part.inputs]
        outputs |= {f"{prefix}.{name}": copies[tensor] for name, tensor in part.outputs.items()}

    def sample(generator: np.random.Generator) -> dict[str, ir.Array]:
        return {
            f"{prefix}.{name}": array
            for prefix, part in parts.items()
            for name, array in part.random_inputs(int(generator.integers(2**32))).items()
        }

    return dsl.Workload(outputs, inputs=inputs, sample=sample)


def _prefixed(part: dsl.Workload, prefix: str) -> dict[ir.Tensor, ir.Tensor]:
    copies: dict[ir.Tensor, ir.Tensor] = {}
    loops: dict[ir.Iteration, ir.Iteration] = {}

    def redirect(read: ir.Read) -> ir.Expr:
        return replace(read, tensor=copies[read.tensor])

    for tensor in dict.fromkeys((*part.inputs, *part.tensors)):
        layer = tensor.layer and f"{prefix}.{tensor.layer}"
        copy = replace(tensor, name=f"{prefix}.{tensor.name}", layer=layer)
        match copy:
            case ir.Computed():
                copy = replace(copy, body=indices.replace_reads(copy.body, redirect))
            case ir.Reshaped():
                copy = replace(copy, source=copies[copy.source])
            case ir.Iterated(iteration=old):
                if old not in loops:
                    states = (copies.get(state, state) for state in old.states)
                    loops[old] = ir.Iteration(
                        tuple(copies[first] for first in old.initial),
                        tuple(state for state in states if isinstance(state, ir.State)),
                        tuple(copies[new] for new in old.updated),
                        old.steps,
                    )
                copy = replace(copy, iteration=loops[old])
        copies[tensor] = copy
    return copies
