"""The values of a job's runs: their inputs, and their outputs from either engine."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diastole.api import File, Log, tensors
from diastole.api.executable import Executable
from diastole.api.scales import port_scalings
from diastole.compiler import host
from diastole.compiler.host import Array
from diastole.compiler.pipeline import Compiled
from diastole.dsa.errors import MismatchError, UserError
from diastole.sim import iss
from diastole.sim.handoff import export

STATEFUL_TEST_RUNS = 3


class Call(NamedTuple):
    """The accelerator's own inputs and outputs in one run, between the host's steps."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]


class Session:
    """A program that keeps its state from each run to the next."""

    def __init__(self, executable: Executable, *, by_dsl: bool = False) -> None:
        """With `by_dsl`, values come from the DSL if it is at hand: that checks the compiler."""
        self._program = executable.program
        self._workload = executable.workload if by_dsl else None
        # Where the host's part cannot be executed, the accelerator's still runs, on its own.
        self._host = (
            executable.host if executable.host and not executable.host.obstacles() else None
        )
        self.ports = host.input_ports(self._host, self._program.inputs)
        self.reset()

    def reset(self) -> None:
        """Give all state its initial value."""
        self._host_state: dict[str, list[Array]] = {}
        self._state: dict[str, Array] | iss.Session = (
            {} if self._workload else iss.Session(self._program)
        )

    def run(self, inputs: tensors.Inputs) -> dict[str, Array]:
        """The outputs of one more run, by name."""
        return self.traced_run(tensors.gather_inputs(self.ports, inputs))[0]

    def traced_run(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], Call]:
        """The outputs of one more run, and the accelerator's part in it."""
        # A host step in the middle of a model runs the program again, from the same state.
        go_back = self._way_back() if self._host and self._host.ops else None
        calls: list[Call] = []

        def accelerator(own: dict[str, Array]) -> dict[str, Array]:
            if calls and go_back:
                go_back()
            calls.append(Call(own, self._advance(own)))
            return calls[-1].outputs

        slots, kept = self._program.inputs, self._host_state
        return host.run_with_host(self._host, slots, inputs, accelerator, kept), calls[-1]

    def _advance(self, inputs: dict[str, Array]) -> dict[str, Array]:
        state, workload = self._state, self._workload
        if isinstance(state, iss.Session):
            return state.run(inputs)
        assert workload is not None
        return workload.evaluate(inputs, state)

    def _way_back(self) -> Callable[[], None]:
        """What gives all state the value that it has now."""
        state = self._state
        if isinstance(state, iss.Session):
            return partial(state.restore, state.save())
        saved = dict(state)
        return lambda: setattr(self, "_state", dict(saved))


class Job:
    """An executable with its inputs. Nothing is computed before it is asked for.

    With `runs`, inputs and outputs have a first dimension of that many.
    """

    def __init__(
        self,
        executable: Executable,
        inputs: tensors.Inputs | None,
        seed: int,
        runs: int | None = None,
    ) -> None:
        self._executable, self._seed, self._runs = executable, seed, runs
        self._obstacles = executable.host.obstacles() if executable.host else []
        self._outputs: dict[str, Array] | None = None
        self._given = None
        if inputs is not None:
            ports = host.input_ports(executable.host, executable.program.inputs)
            if runs is None:
                self._given = [tensors.gather_inputs(ports, inputs)]
            else:
                self._given = tensors.split_runs(ports, inputs, runs)

    def output_names(self) -> list[str]:
        """The outputs' names, or a `UserError` if their values would mean nothing."""
        name = self._executable.name
        if not self._executable.meaningful:
            raise UserError(
                f"{name} is a float model that is timed as int8, so its outputs mean nothing. "
                "Quantize it with --calibrate, or ask for no output."
            )
        if self._obstacles:
            raise UserError(
                f"{name} can be timed, but its outputs cannot be computed: "
                f"{'; '.join(self._obstacles)}. Ask for no output."
            )
        ports = host.output_ports(self._executable.host, self._executable.program.outputs)
        return [port.name for port in ports]

    def outputs(self) -> dict[str, Array]:
        """Those that the RTL was seen to give, or else those of the instruction-level simulator."""
        self.output_names()
        if self._outputs is None:
            self._outputs, _ = self._run_all(Session(self._executable))
        return self._outputs

    def calls(self) -> list[Call]:
        """What the accelerator must give in each run."""
        return self._run_all(Session(self._executable, by_dsl=True))[1]

    def run_on_rtl(
        self, stalls: int | None, waves: File | None, saif: File | None, log: Log
    ) -> int:
        """One run's cycles, once all values and, without stalls, cycles have been checked."""
        from diastole.sim.verilator import harness  # Amaranth and cocotb take long to import.

        outputs, calls = self._run_all(Session(self._executable, by_dsl=True))
        program, timing = self._executable.program, self._executable.timing
        jobs = [
            harness.Job(program, call.inputs, stalls, continues=number > 0)
            for number, call in enumerate(calls)
        ]
        waves_path, saif_path = (None if file is None else Path(file) for file in (waves, saif))
        runs = harness.run_many(jobs, waves=waves_path, saif=saif_path, log=log)
        for number, (call, run) in enumerate(zip(calls, runs, strict=True)):
            self.compare(run.outputs, call, number, "on RTL")
        promises = [("the set-up", runs[0].setup_cycles, timing.setup_cycles)]
        promises += [("the RTL", run.cycles, timing.cycles) for run in runs]
        for what, taken, promised in promises if stalls is None else ():
            if taken != promised:
                raise MismatchError(
                    f"{self._executable.name}: {what} took {taken:,} cycles, "
                    f"but the timing model says {promised:,}."
                )
        self._outputs = outputs
        return runs[-1].cycles

    def run_on_soc(self, log: Log) -> int:
        """One run's cycles on the simulated SoC, once all values have been checked."""
        from diastole.api import soc

        outputs, calls = self._run_all(Session(self._executable, by_dsl=True))
        runs = soc.simulate_calls(self._executable.program, [call.inputs for call in calls], log)
        for number, (call, run) in enumerate(zip(calls, runs, strict=True)):
            self.compare(run.outputs, call, number, "on the SoC")
        self._outputs = outputs
        return runs[-1].cycles

    def compare(self, found: Mapping[str, Array], call: Call, number: int, where: str) -> None:
        """Raise `MismatchError` unless the outputs of run `number` are those of `call`."""
        for output, expected in call.outputs.items():
            if len(wrong := np.argwhere(found[output] != expected)):
                first = tuple(wrong[0].tolist())
                when = "" if self._runs is None else f" in run {number + 1}"
                raise MismatchError(
                    f"{self._executable.name}: {len(wrong):,} of {expected.size:,} values of "
                    f"{output!r} are wrong {where}{when}. At {list(first)} it gives "
                    f"{found[output][first]}, not {expected[first]}."
                )

    def _run_all(self, session: Session) -> tuple[dict[str, Array], list[Call]]:
        inputs = None if self._obstacles else self._given
        inputs = inputs or [self._random_inputs(session, run) for run in range(self._runs or 1)]
        outputs, calls = zip(*map(session.traced_run, inputs), strict=True)
        if self._runs is None:
            return outputs[0], list(calls)
        return {name: np.stack([each[name] for each in outputs]) for name in outputs[0]}, list(
            calls
        )

    def _random_inputs(self, session: Session, run: int) -> dict[str, Array]:
        workload = self._executable.workload
        if workload and workload.sample and (self._obstacles or not self._executable.host):
            return workload.random_inputs(self._seed + run)
        return host.random_inputs(session.ports, self._seed + run)


def export_job(compiled: Compiled, seed: int) -> export.Job:
    """A program with a test vector on seeded inputs: several runs, if it has state."""
    executable, has_state = Executable.of(compiled), bool(compiled.workload.updates)
    calls = Job(executable, None, seed, STATEFUL_TEST_RUNS if has_state else None).calls()
    return export.Job(
        compiled.program,
        calls,
        executable.description(),
        has_state,
        compiled.keeps_on_chip,
        port_scalings(compiled.workload),
    )
