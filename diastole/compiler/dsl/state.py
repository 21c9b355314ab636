"""Tensors that keep their values from one run to the next."""

import dataclasses
import functools
import re
from collections.abc import Collection, Mapping

import numpy as np
import numpy.typing as npt

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.copying import copied
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.tensors import Shape, Tensor, checked_header, current_layer
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Host
from diastole.dsa.errors import suggestion


def state(name: str, shape: Shape, dtype: ir.DType, initial: npt.ArrayLike = 0) -> Tensor:
    """A tensor that holds what the run before left in it, and `initial` in the first run.

    `initial` is broadcast to the shape. `Workload(..., updates={state: new})` gives the next value.
    """
    name, sizes, kind = checked_header(name, shape, dtype)
    values = np.array(initial)
    integers = values.dtype.kind in "iub" and values.size
    if not integers or int(values.min()) < kind.low or int(values.max()) > kind.high:
        raise refusal(f"The initial value of {name!r} must be integers that fit {kind.value}.")
    make = functools.partial(np.broadcast_to, values.astype(kind.value), sizes)
    try:
        make()
    except ValueError:
        raise refusal(
            f"The initial value of {name!r} has shape {values.shape}, which does not fill {sizes}."
        ) from None
    first = ir.Constant(f"{name}.initial", sizes, kind, make)
    return Tensor(ir.Persistent(name, sizes, kind, first, layer=current_layer()))


def with_state(
    workload: Workload, pairs: Mapping[str, str], initial: Mapping[str, npt.ArrayLike] | None = None
) -> Workload:
    """`workload` with each output of `pairs` fed back to its input as state, and neither a port.

    A `*` stands for the same text in both names. State starts as zeros, or as `initial` says by the
    input's name.
    """
    inputs = {tensor.name: tensor for tensor in workload.inputs}
    fed_back = match_state(pairs, workload.outputs, inputs)
    if len(fed_back) == len(workload.outputs):
        raise refusal("Every output would become state, so a run would give nothing. Keep one.")
    starts = dict(initial or {})
    for name in starts.keys() - fed_back.values():
        raise refusal(f"{name!r} has an initial value, but it is no input that becomes state.")
    states: dict[ir.Tensor, ir.Tensor] = {}
    for output, name in fed_back.items():
        old, new = inputs[name], workload.outputs[output]
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise refusal(
                f"The output {output!r} is {new.dtype.value}{list(new.shape)}, so it cannot be fed "
                f"back to the input {name!r}, which is {old.dtype.value}{list(old.shape)}."
            )
        states[old] = state(name, old.shape, old.dtype, starts.get(name, 0)).node
    copies = copied((*workload.inputs, *workload.tensors), lambda t: states.get(t, t))
    updates = {copies[old]: copies[new] for old, new in workload.updates.items()}
    updates |= {states[inputs[new]]: copies[workload.outputs[old]] for old, new in fed_back.items()}
    return workload.replace(
        outputs={name: copies[t] for name, t in workload.outputs.items() if name not in fed_back},
        inputs=[tensor for tensor in workload.inputs if tensor not in states],
        updates=updates,
        host=workload.host and _without_ports(workload.host, fed_back),
    )


def match_state(
    pairs: Mapping[str, str], outputs: Collection[str], inputs: Collection[str]
) -> dict[str, str]:
    """The input that each output of `pairs` is fed back to, with every `*` spelled out."""
    matched: dict[str, str] = {}
    for output_pattern, input_pattern in pairs.items():
        if output_pattern.count("*") != input_pattern.count("*"):
            raise refusal(
                f"In {output_pattern}={input_pattern}, a * stands for the same text in both names, "
                "so both need as many."
            )
        pattern = re.compile("(.*)".join(map(re.escape, output_pattern.split("*"))), re.DOTALL)
        found = [match for output in outputs if (match := pattern.fullmatch(output))]
        if not found:
            raise refusal(
                f"There is no output {output_pattern!r} to make state of; the output comes first, "
                f"as in OUTPUT=INPUT. {suggestion(output_pattern, outputs)}"
            )
        for match in found:
            pieces = zip(input_pattern.split("*"), (*match.groups(), ""), strict=True)
            name = "".join(fixed + text for fixed, text in pieces)
            if name not in inputs:
                raise refusal(
                    f"There is no input {name!r} to feed {match[0]!r} back to. "
                    f"{suggestion(name, inputs)}"
                )
            if matched.setdefault(match[0], name) != name or [*matched.values()].count(name) > 1:
                raise refusal(f"{match[0]!r} or {name!r} is in two pairs of state. Name each once.")
    return matched


def _without_ports(host: Host, fed_back: Mapping[str, str]) -> Host:
    for step in host.steps:
        for name in (*step.operands, *(port.name for port in step.results)):
            if name in fed_back or name in fed_back.values():
                raise refusal(
                    f"{name!r} passes through the host's step {step.label or step.kind}, so it "
                    "cannot stay on the accelerator as state."
                )
    return dataclasses.replace(
        host,
        inputs=tuple(port for port in host.inputs if port.name not in fed_back.values()),
        outputs=tuple(port for port in host.outputs if port.name not in fed_back),
    )
