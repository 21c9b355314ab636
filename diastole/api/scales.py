"""What the integers at the accelerator's own ports stand for."""

import math

import numpy as np

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Step
from diastole.sim.handoff.export import Scaling


def port_scalings(workload: Workload) -> dict[str, Scaling]:
    """By the name of an input or output of the program. One of plain integers is left out."""
    found = {name: Scaling((scale,), 1, zero) for name, (scale, zero) in workload.scales.items()}
    unsigned = set()
    for step in workload.host.steps if workload.host else ():
        if step.kind == "quantize":
            found[step.results[0].name] = _of_step(step)
        elif step.kind == "dequantize":
            found[step.operands[0]] = _of_step(step)
    for step in workload.host.steps if workload.host else ():
        if step.kind == "view":  # The bytes of a uint8 cross the port as they are.
            one, other = step.operands[0], step.results[0].name
            unsigned |= {one, other}
            if known := found.get(one) or found.get(other):
                found[one] = found[other] = known
    return found | {
        name: found.get(name, Scaling())._replace(is_unsigned=True) for name in unsigned
    }


def _of_step(step: Step) -> Scaling:
    """Scales that differ from part to part are spelt out over the dimensions where they do."""
    shape = step.results[0].shape
    scales = np.broadcast_to(np.asarray(step.attributes["scale"], float), shape)
    varying = [d for d, size in enumerate(shape) if size > 1 and np.ptp(scales, axis=d).any()]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    spelt = scales[(0,) * first + (slice(None),) * (end - first) + (0,) * (len(shape) - end)]
    return Scaling(
        tuple(np.ravel(spelt).tolist()),
        math.prod(shape[end:]) if varying else 1,
        int(step.attributes["zero_point"]),
        ties_to_even=step.attributes.get("ties") == "even",
    )
