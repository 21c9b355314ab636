"""Each of these one-line faults in the bus side of the RTL must turn the tests of it red."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import diastole
from diastole.dsa.errors import MismatchError
from tests.rtl.test_bus import WRITE_ORDERS, transfers_job
from tests.rtl.test_mutants import GENERATE
from tests.sim.campaign import check
from tests.sim.random_transfers import PACED

pytestmark = pytest.mark.verify

MUTANTS = {
    "a second beat waits for AWREADY": (
        "dma/store.py",
        "queue.r_rdy & in_burst)",
        "queue.r_rdy & in_burst & ~latch(m, queue.r_en | ~address_waits, "
        "queue.r_en & axi.awvalid & ~axi.awready, 'ahead'))",
        "watchdog",
    ),
    "a schedule ignores a slower memory's answers": (
        "dma/pacer.py",
        "active & (answers_left <= latency)",
        "active",
        "predicted",
    ),
    "beats outside a limit are bursts of their own": (
        "dma/beats.py",
        "if not self._hardware.paced_bursts:",
        "if True:",
        "predicted",
    ),
    "bursts ignore max_burst_beats": (
        "dma/beats.py",
        "exact_log2(bus.longest_burst_beats(self._hardware))",
        "8",
        "max_burst_beats",
    ),
    "a page is fetched out of turn": (
        "dispatch/relocator.py",
        "self.ordered[ports.PROGRAM_BASE]",
        "0",
        "predicted",
    ),
    "a coded weight loses its sign": ("dma/expander.py", "[top[-1]] *", "[top[0]] *", "wrong from"),
    "SetRegister keeps 16 bits": (
        "dma/store.py",
        "self.read.data[:32]",
        "self.read.data[:16]",
        "wrong from",
    ),
    "a single-port queue reads while it is written": (
        "dispatch/queue.py",
        "index.any() & may_read",
        "index.any()",
        "",
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_a_fault_is_caught(name, tmp_path):
    file, right, wrong, symptom = MUTANTS[name]
    package = shutil.copytree(Path(diastole.__file__).parent, tmp_path / "diastole")
    source = package / "rtl" / file
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))
    command = [sys.executable, "-c", GENERATE.format(knobs=PACED.knobs())]
    verilog = subprocess.check_output(command, cwd=tmp_path, text=True)
    jobs = [transfers_job(PACED, seed) for seed in range(24)]
    jobs += [transfers_job(PACED, 40 + seed, stalls=seed) for seed in WRITE_ORDERS]
    try:
        problems = [each for found in check(jobs, verilog=verilog).values() for each in found]
    except MismatchError as error:
        problems = [str(error)]
    assert any(symptom in problem for problem in problems)
