"""Running one workload on one machine."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import Any, cast

from diastole.api import File, Log, destinations, quiet, soc, tensors
from diastole.api.compiling import Source, compile, refuse_importing
from diastole.api.executable import Executable
from diastole.api.job import Job, Session
from diastole.api.machines import Machine, on_system
from diastole.api.summary import summarize
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Array
from diastole.compiler.importers.language.files import is_language_model
from diastole.compiler.importers.language.importer import Decoding
from diastole.compiler.layers import LayerReport
from diastole.compiler.options import Options
from diastole.compiler.pipeline import Compiled
from diastole.compiler.workloads.catalog import is_builtin
from diastole.dsa import bundle, cost
from diastole.dsa.cost import devices
from diastole.dsa.cost.events import count_events
from diastole.dsa.cost.technology import Technology
from diastole.dsa.cost.technology_file import load_process
from diastole.dsa.errors import UserError, install_command, suggestion
from diastole.dsa.files import write_atomic
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS
from diastole.dsa.program import Program
from diastole.loop import advice
from diastole.loop.study import check_whole
from diastole.sim.timing import traffic

ENGINES = ("model", "rtl", "soc")
MOST_RUNS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """One run: its cycles and costs, and on demand its outputs, advice, page and trace."""

    clock_mhz: float
    rtl_cycles: int | None
    """None unless it ran on RTL. It differs from `model_cycles` only under stalls or on an SoC."""
    _executable: Executable
    _technology: Technology
    _device: devices.Device | None
    _job: Job
    _recompile: Callable[[Workload, Hardware], Compiled]
    _notes: tuple[str, ...]
    engine: str = "model"

    def __repr__(self) -> str:
        return (
            f"<Simulation of {self.name}: {self.cycles:,} cycles, {self.utilization:.1%} "
            f"utilization, {self.area.total_mm2:.4g} mm², {self.energy.total_uj:.4g} µJ>"
        )

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>" for k, v in self.summary())
        return f"<table><caption>{escape(self.name)}</caption>{''.join(rows)}</table>"

    def summary(self) -> list[tuple[str, str]]:
        """The main figures, each with its name, as the command prints them."""
        return summarize(self.to_json(), self.hardware)

    def to_frame(self) -> Any:
        """The layers as a pandas data frame, with a column for each cause."""
        if importlib.util.find_spec("pandas") is None:
            raise UserError(f"A data frame needs pandas. Run {install_command('notebook')}.")
        layers = [asdict(layer) for layer in self.layers]
        return importlib.import_module("pandas").json_normalize(layers).set_index("name")

    def plot(self) -> Any:
        """A Plotly figure of each layer's cycles, by cause."""
        from plotly import graph_objects

        names = [escape(layer.name) for layer in self.layers]
        figure = graph_objects.Figure()
        for cause in advice.CAUSE_MEANINGS:
            cycles = [layer.causes.get(cause, 0) for layer in self.layers]
            figure.add_bar(name=cause, x=names, y=cycles)
        return figure.update_layout(barmode="stack", xaxis_type="category", yaxis_title="cycles")

    @property
    def name(self) -> str:
        return self._executable.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What the importer assumed, what the compiler left out, and what the system turned on."""
        return (*self._executable.notes, *self._notes)

    @property
    def technology(self) -> str:
        return self._technology.name

    @property
    def hardware(self) -> Hardware:
        return self._executable.program.hardware

    @property
    def model_cycles(self) -> int:
        return self._executable.cycles

    @property
    def cycles(self) -> int:
        return self.model_cycles if self.rtl_cycles is None else self.rtl_cycles

    @property
    def macs(self) -> int:
        return self._executable.macs

    @property
    def layers(self) -> tuple[LayerReport, ...]:
        return self._executable.layers

    @property
    def host_ops(self) -> list[str]:
        return self._executable.host_ops

    @property
    def host_macs(self) -> int:
        return self._executable.host_macs

    @property
    def timed_share(self) -> float:
        """The part of the model's MACs that the figures cover. The rest are the host's."""
        return self.macs / (self.macs + self.host_macs) if self.host_macs else 1.0

    @property
    def error(self) -> float | None:
        """A calibrated model's worst relative RMS error against the float model."""
        return self._executable.error

    @property
    def setup_cycles(self) -> int:
        """Spent once before the first run, on resident weights and initial state."""
        return self._executable.timing.setup_cycles

    @cached_property
    def traffic(self) -> dict[str, dict[str, float]]:
        """By memory: the `bytes_read`, `bytes_written` and `energy_uj` of one run."""
        program = self._executable.program
        spent_pj = cost.external_pj(count_events(program).total, self.hardware, self._technology)
        return {
            name: {**moved._asdict(), "energy_uj": spent_pj[name] / 1e6}
            for name, moved in traffic(program, self._executable.timing).items()
        }

    @property
    def utilization(self) -> float:
        """The useful MACs that were done, over those that the array could do in the time."""
        useful_macs = sum(layer.useful_macs for layer in self.layers)
        return useful_macs / (self.cycles * self.hardware.rows * self.hardware.cols)

    @property
    def latency_ms(self) -> float:
        return cost.latency_ms(self.cycles, self.clock_mhz)

    @property
    def tokens_per_second(self) -> float | None:
        """Of a language model that decodes with its context full."""
        return 1000 / self.latency_ms if isinstance(self._executable.workload, Decoding) else None

    @cached_property
    def prefill_cycles(self) -> int | None:
        """Of a language model, for a prompt of half its context. This compiles the prefill."""
        workload = self._executable.workload
        if not isinstance(workload, Decoding):
            return None
        return self._recompile(workload.prefill, self.hardware).cycles

    @cached_property
    def area(self) -> cost.Area:
        return cost.area(self.hardware, self._technology)

    @cached_property
    def energy(self) -> cost.Energy:
        return cost.energy(self._executable.program, self.cycles, self._technology, self.clock_mhz)

    @property
    def power_mw(self) -> float:
        return cost.running_power_mw(self.energy.total_uj, self.cycles, self.clock_mhz)

    @property
    def resources(self) -> dict[str, int]:
        """On an FPGA: the LUTs, flip-flops, DSPs and block RAMs that the cost model expects."""
        on_fpga = self._technology.fabric is not None
        return cost.resources(self.hardware, self._technology)._asdict() if on_fpga else {}

    @property
    def outputs(self) -> dict[str, Array]:
        """The outputs by name. Under the model engine, no tensor is computed until this is read."""
        return self._job.outputs()

    def session(self) -> Session:
        """The accelerator from its initial state, to be run on one input after another."""
        self._job.output_names()
        return Session(self._executable)

    def advise(
        self, *, neighbours: bool = True, progress: Callable[[int, int], None] | None = None
    ) -> advice.Advice:
        """What limits this design, and with `neighbours` what a step of each knob does to it.

        `progress` gets the number of designs compiled so far, and their total.
        """
        others = []
        design = self._scored(self._executable.program, self.model_cycles)
        if neighbours and (workload := self._executable.workload):
            # A schedule from a file suits one machine, so all are compared without it.
            unpriced = self._technology.unpriced_features
            moves = [("rows", self.hardware), *advice.neighbours(self.hardware, left_out=unpriced)]
            for done, (knob, machine) in enumerate(moves):
                if progress:
                    progress(done, len(moves))
                try:
                    compiled = self._recompile(workload, machine)
                except UserError:  # Its workspace does not fit the system.
                    continue
                others.append(self._scored(compiled.program, compiled.cycles, knob))
            design = others.pop(0)
        layers = [(1.0, asdict(layer)) for layer in self.layers]
        return advice.advise(layers, self.hardware.rows * self.hardware.cols, design, others)

    def write_report(self, path: File, advised: advice.Advice | None = None) -> None:
        """Write one HTML file: a roofline, cycles by cause, a timeline, a diagram and advice."""
        from diastole.loop.report.simulation import simulation_page

        program = self._executable.program
        write_atomic(path, simulation_page(self.to_json(), program, advised or self.advise()))

    def write_trace(self, path: File) -> None:
        """Write the engines' activity as a trace that Perfetto opens."""
        from diastole.loop.report.timeline import perfetto_trace

        write_atomic(path, perfetto_trace(self._executable.program, self.clock_mhz))

    def to_json(self) -> dict[str, Any]:
        """The object that `diastole simulate --json` prints."""
        return {
            "workload": self.name,
            "hardware": self.hardware.knobs(),
            "engine": self.engine,
            "cycles": self.cycles,
            "model_cycles": self.model_cycles,
            "rtl_cycles": self.rtl_cycles,
            "macs": self.macs,
            "utilization": self.utilization,
            "technology": self.technology,
            "clock_mhz": self.clock_mhz,
            "latency_ms": self.latency_ms,
            "tokens_per_second": self.tokens_per_second,
            "prefill_cycles": self.prefill_cycles,
            "area_mm2": self.area.total_mm2,
            "area_blocks": self.area.blocks,
            "energy_uj": self.energy.total_uj,
            "energy_blocks": self.energy.blocks,
            "power_mw": self.power_mw,
            "device": self._device and self._device.name,
            "resources": self.resources,
            "host_ops": self.host_ops,
            "host_macs": self.host_macs,
            "timed_share": self.timed_share,
            "error": self.error,
            "system": self.hardware.system and self.hardware.system.name,
            "setup_cycles": self.setup_cycles,
            "traffic": self.traffic,
            "notes": list(self.notes),
            "layers": [asdict(layer) for layer in self.layers],
        }

    def _scored(self, program: Program, cycles: int, stepped: str = "rows") -> advice.Scored:
        hardware, process = program.hardware, self._technology
        clock_mhz = min(self.clock_mhz, process.clock_mhz(hardware))
        fits = not self._device or cost.fits(hardware, self._device, process)
        return advice.Scored(
            {name: getattr(hardware, name) for name in (stepped, *KNOBS)},
            cycles,
            cost.area(hardware, process).total_mm2,
            cost.energy(program, cycles, process, clock_mhz).total_uj,
            () if fits else ("the device's resources",),
        )


def simulate(
    workload: Source | Compiled,
    hardware: Machine = None,
    *,
    inputs: tensors.Inputs | None = None,
    output: File | None = None,
    seed: int = 0,
    engine: str | None = None,
    stalls: int | None = None,
    waves: File | None = None,
    saif: File | None = None,
    effort: int = 0,
    options: Options | None = None,
    schedule: File | None = None,
    technology: File | None = None,
    device: str | None = None,
    clock_mhz: float | None = None,
    system: File | None = None,
    runs: int | None = None,
    log: Log = quiet,
    **importing: Any,
) -> Simulation:
    """Run a workload, the result of `compile`, or a compiled folder.

    The engine is "model" unless `stalls`, `waves` or `saif` ask for "rtl". On RTL, values and
    cycles are checked against the models, and a difference raises `MismatchError`. With `runs`,
    inputs and outputs have that many in their first dimension, and each run goes on from the last
    one's state. The engine "soc" runs through firmware on a RISC-V SoC, and checks only values.
    """
    engine = _chosen_engine(engine, stalls, waves or saif)
    check_whole("seed", seed, 0)
    if runs is not None:
        check_whole("runs", runs, 1, MOST_RUNS)
    read = [workload, hardware, inputs, schedule, technology, system, importing.get("calibrate")]
    destinations.check_files([output, waves, saif], read)
    part = None if device is None else devices.device(device)
    process = load_process(technology, device)
    is_compiled = isinstance(workload, Compiled) or is_compiled_folder(workload)
    if is_compiled and hardware is None:
        hardware = compiled_hardware(cast("Compiled | File", workload))
    if engine == "soc":
        system = soc.simulated_system(hardware, system)
    machine, notes = on_system(hardware, system, technology, device, clock_mhz)
    process.check_priced(machine)
    recompile = partial(compile, effort=effort, options=options)
    if not is_compiled:
        workload = recompile(workload, machine, schedule=schedule, **importing)
    elif effort or schedule or options not in (None, Options()):
        raise UserError(
            "The workload is already compiled, so an effort, a schedule or a compiler switch has "
            "no effect. Give those to `diastole compile`."
        )
    else:
        refuse_importing(importing, "compiled", "compile")
    if isinstance(workload, Compiled):
        executable = Executable.of(workload, machine)
    else:
        executable = Executable.load(str(workload), machine)
    clock_mhz = cost.check_clock(executable.program.hardware, process, clock_mhz)
    if part and (lacking := cost.shortages(executable.program.hardware, part, process)):
        raise UserError(
            f"The machine does not fit {part.name}: it needs {', '.join(lacking)}. "
            "Choose a smaller machine or a larger device."
        )

    job = Job(executable, inputs, seed, runs)
    if output is not None:
        tensors.check_output_file(output, job.output_names())
    rtl_cycles = job.run_on_rtl(stalls, waves, saif, log) if engine == "rtl" else None
    if engine == "soc":
        rtl_cycles = job.run_on_soc(log)
    notes += (process.caveat,) if process.caveat else ()
    simulation = Simulation(
        clock_mhz, rtl_cycles, executable, process, part, job, recompile, notes, engine
    )
    if output is not None:
        tensors.save_outputs(output, simulation.outputs)
    return simulation


def compiled_hardware(compiled: Compiled | File) -> Hardware:
    """The machine that a program, or a folder that holds one, was compiled for."""
    if isinstance(compiled, Compiled):
        return compiled.hardware
    return bundle.load(Path(compiled))[0].hardware


def is_compiled_folder(source: object) -> bool:
    """Whether to read `source` as a folder. Only one that holds a program hides a built-in."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return False
    is_workload = is_builtin(os.fspath(source)) or is_language_model(source)
    return os.path.isfile(Path(source, bundle.MANIFEST)) or not is_workload


def _chosen_engine(engine: str | None, stalls: int | None, trace: File | None) -> str:
    if engine not in (None, *ENGINES):
        raise UserError(f"There is no engine {engine!r}. {suggestion(str(engine), ENGINES)}")
    if stalls is not None:
        check_whole("stalls", stalls, 0, (1 << 32) - 1)
    needs_rtl = stalls is not None or trace is not None
    if needs_rtl and engine not in (None, "rtl"):
        raise UserError(f"The {engine} has no stalls, waves or SAIF. Use --engine rtl with them.")
    return engine or ("rtl" if needs_rtl else "model")
