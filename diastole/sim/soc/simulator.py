"""The SoC under Verilator, reached through its UART as a board would be."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from diastole.dsa.errors import MismatchError, UserError
from diastole.rtl.names import DEFAULT_PREFIX
from diastole.sim.handoff.export import Job, software_files
from diastole.sim.soc import build, folder, host
from diastole.sim.soc.design import Design
from diastole.sim.timing import time_program
from diastole.sim.verilator import toolchain
from diastole.sim.verilator.build import MODEL_FLAGS, cached_verilog, compile_program
from diastole.sim.verilator.cache import Log, cache_folder, digest, provide, prune
from diastole.sim.verilator.processes import run_all, started

_MAIN = Path(__file__).with_name("main.cpp")
_KEEP_BYTES = 1 << 28
_PATIENCE = 512
"""Twice the firmware's own, which aborts a run that takes so many times its predicted cycles."""
_START_CYCLES = 10_000_000


def simulator(design: Design, accelerator: bytes, log: Log) -> Path:
    """The executable that simulates `design` around the Verilog `accelerator`."""
    generated, tools = folder.gateware(design, log), toolchain.require(log)

    def fill(built: Path) -> None:
        log("Building the simulator of the SoC, once ...")
        work = built / "work"
        shutil.copytree(generated, work)
        (work / "accelerator.v").write_bytes(accelerator)
        verilate = [str(tools.verilator), *MODEL_FLAGS, "--cc", "--no-timing", "-Mdir", "."]
        verilate += ["--unroll-count", "128", "--prefix", "Vtop", "--top-module", "soc"]
        run_all([[*verilate, "soc.v", "VexRiscv.v", "accelerator.v"]], work, 1, tools.environment())
        shutil.copy(_MAIN, work / "Vtop_main.cpp")
        compile_program(tools, work, built / "simulator", log)
        shutil.rmtree(work)
        prune(built.parent, _KEEP_BYTES)

    key = digest(generated.name, accelerator, _MAIN.read_bytes(), tools.version, MODEL_FLAGS)
    return provide(cache_folder() / "soc-simulators" / key, fill, log) / "simulator"


class _Uart:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._to_soc, self.read = process.stdin, process.stdout.read

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # The read that follows reports it.
            self._to_soc.write(data)
            self._to_soc.flush()


def write_files(root: Path, files: Mapping[str, str | bytes]) -> None:
    """Write an export's files into a scratch folder."""
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


@contextlib.contextmanager
def running(jobs: Mapping[str, Job], memory: str, log: Log) -> Iterator[host.Soc]:
    """A simulated SoC whose firmware has booted, with `jobs` in a memory of that kind."""
    placement = folder.Placement(jobs)
    programs = [job.program for job in jobs.values()]
    design = folder.soc_for(placement, memory, None, DEFAULT_PREFIX)
    executable = simulator(design, cached_verilog(placement.hardware, log), log)
    longest = max(each.cycles + each.setup_cycles for each in map(time_program, programs))
    command = [str(executable), str(_START_CYCLES + _PATIENCE * longest)]
    with tempfile.TemporaryDirectory(prefix="diastole-") as root:
        write_files(
            Path(root), software_files(jobs) | folder.soc_files(placement, memory, None, log)
        )
        own = Path(root, folder.FOLDER)
        log("Building the firmware ...")
        try:
            build.build_firmware(own)
            log("Running on the SoC ...")
            with started(
                command, cwd=own, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as process:
                soc = host.Soc(_Uart(process), own)
                for name in placement.jobs:
                    soc.load(name)
                yield soc
        except build.BuildError as error:
            raise UserError(str(error)) from error
        except host.SocError as error:
            raise MismatchError(f"On the simulated SoC: {error}") from error
