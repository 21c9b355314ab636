"""The values of one run: its inputs, and its outputs from either engine."""

from functools import partial
from pathlib import Path

import numpy as np

from diastole.api import File, Log, tensors
from diastole.api.executable import Executable
from diastole.compiler import host
from diastole.compiler.host import Accelerator, Array
from diastole.dsa.errors import MismatchError, UserError
from diastole.sim import iss


class Job:
    """An executable with its inputs. Nothing is computed before it is asked for."""

    def __init__(self, executable: Executable, inputs: tensors.Inputs | None, seed: int) -> None:
        self._executable = executable
        self._program = executable.program
        self._seed = seed
        self._obstacles = executable.host.obstacles() if executable.host else []
        self._outputs: dict[str, Array] | None = None
        self._given = None
        if inputs is not None:
            ports = host.input_ports(executable.host, self._program.inputs)
            self._given = tensors.gather_inputs(ports, inputs)

    def output_names(self) -> list[str]:
        """The outputs' names, or a `UserError` if their values would mean nothing."""
        name = self._executable.name
        if not self._executable.meaningful:
            raise UserError(
                f"{name} is a float model that is timed as int8, so its outputs mean nothing. "
                "Quantize it with --calibrate SAMPLES.npz, or ask for no output."
            )
        if self._obstacles:
            raise UserError(
                f"{name} can be timed, but its outputs cannot be computed: "
                f"{'; '.join(self._obstacles)}. Ask for no output."
            )
        ports = host.output_ports(self._executable.host, self._program.outputs)
        return [port.name for port in ports]

    def outputs(self) -> dict[str, Array]:
        """Those of the run on RTL if there was one, or else of the instruction-level simulator."""
        self.output_names()
        if self._outputs is None:
            self._outputs = self.run(partial(iss.run, self._program))
        return self._outputs

    def run(self, accelerator: Accelerator) -> dict[str, Array]:
        """The outputs, with `accelerator` between the host's steps."""
        slots, workload = self._program.inputs, self._executable.workload
        # Where the host's part cannot be executed, the accelerator's still runs, on its own.
        steps = None if self._obstacles else self._executable.host
        if self._given is not None and not self._obstacles:
            inputs = self._given
        elif workload and workload.sample and not steps:
            inputs = workload.random_inputs(self._seed)
        else:
            inputs = host.random_inputs(host.input_ports(steps, slots), self._seed)
        return host.run_with_host(steps, slots, inputs, accelerator)

    def expected(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The accelerator's outputs, from the DSL if it is at hand: that checks the compiler."""
        workload = self._executable.workload
        return workload.evaluate(inputs) if workload else iss.run(self._program, inputs)

    def run_on_rtl(self, stalls: int | None, waves: File | None, log: Log) -> int:
        """The RTL's cycles, once its values and, without stalls, its cycles have been checked."""
        from diastole.sim.verilator.harness import (
            run_rtl,
        )  # Amaranth and cocotb take long to import.

        name, promised = self._executable.name, self._executable.cycles
        trace = None if waves is None else Path(waves)
        cycles = 0

        def accelerator(inputs: dict[str, Array]) -> dict[str, Array]:
            nonlocal cycles
            run = run_rtl(self._program, inputs, stalls=stalls, waves=trace, log=log)
            for output, expected in self.expected(inputs).items():
                if len(wrong := np.argwhere(run.outputs[output] != expected)):
                    first = tuple(wrong[0].tolist())
                    raise MismatchError(
                        f"{name}: {len(wrong):,} of {expected.size:,} values of {output!r} are "
                        f"wrong on RTL. At {list(first)} it gives {run.outputs[output][first]}, "
                        f"not {expected[first]}."
                    )
            if stalls is None and run.cycles != promised:
                raise MismatchError(
                    f"{name}: the RTL took {run.cycles:,} cycles, "
                    f"but the timing model says {promised:,}."
                )
            cycles = run.cycles
            return dict(run.outputs)

        self._outputs = self.run(accelerator)
        return cycles
