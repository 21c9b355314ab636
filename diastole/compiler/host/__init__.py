"""What the host does around the accelerator, and the ports that a user sees.

All values share one namespace: the user's inputs, the accelerator's inputs and outputs, and the
results of host steps. A user's input that no step changes has the name of the accelerator's input,
and likewise for outputs. Host time is never counted in cycles, so every step that computes anything
is listed in `Host.ops`.
"""

from diastole.compiler.host.ports import Array, Port, check_input, check_inputs, random_inputs
from diastole.compiler.host.run import Accelerator, run_with_host
from diastole.compiler.host.steps import Host, Step, input_ports, output_ports

__all__ = [
    "Accelerator",
    "Array",
    "Host",
    "Port",
    "Step",
    "check_input",
    "check_inputs",
    "input_ports",
    "output_ports",
    "random_inputs",
    "run_with_host",
]
