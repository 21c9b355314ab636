"""Short pieces of a model, with its own weights and activations, to run at gate level."""

import math
from collections.abc import Iterator

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.dsl.copying import copied
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.dsl.tensors import Tensor


def excerpts(workload: dsl.Workload, count: int, macs: int) -> Iterator[dsl.Workload]:
    """Up to `count` layers from all over `workload`, each cut to about `macs` if it can be.

    A workload that is already that small, or that has state or time steps, stays whole.
    """
    layers = [name for name, own_macs in workload.layer_macs.items() if own_macs]
    loops = any(isinstance(tensor, ir.Iterated) for tensor in workload.tensors)
    if workload.macs <= macs or workload.updates or loops:
        yield workload
        return
    inputs = workload.random_inputs()
    picked = (layers[(2 * number + 1) * len(layers) // (2 * count)] for number in range(count))
    for name in dict.fromkeys(picked):
        yield _excerpt(workload, name, inputs, macs / workload.layer_macs[name])


def _excerpt(
    workload: dsl.Workload, layer: str, inputs: dict[str, ir.Array], share: float
) -> dsl.Workload:
    own = [
        t for t in workload.tensors if isinstance(t, ir.Computed) and (t.layer or t.name) == layer
    ]
    varying: set[ir.Tensor] = set(workload.inputs)
    for tensor in workload.tensors:
        if not varying.isdisjoint(tensor.sources()):
            varying.add(tensor)
    sources = dict.fromkeys(source for tensor in own for source in tensor.sources())
    fed = [source for source in sources if source in varying and source not in own]
    ports = {t: ir.Input(f"input{n}", t.shape, t.dtype) for n, t in enumerate(fed)}
    values = dict(zip((port.name for port in ports.values()), evaluate(fed, inputs), strict=True))
    originals = iter(workload.tensors)
    copies = copied(workload.tensors, lambda copy: ports.get(next(originals), copy))
    result = Tensor(copies[own[-1]])
    shape = list(result.shape)
    for dimension, size in enumerate(result.shape):
        shape[dimension] = max(1, min(size, math.ceil(size * share)))
        share *= size / shape[dimension]
    start = dsl.compute(result.name, shape, result.dtype, lambda *indices: result[indices])
    return dsl.Workload(start, name=f"{workload.name}: {layer}", sample=lambda _: values)
