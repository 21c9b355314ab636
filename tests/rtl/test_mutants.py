"""The tests on RTL can fail: each of these one-line faults in the RTL must be caught."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import diastole
from diastole.dsa.errors import MismatchError
from diastole.dsa.hardware import Hardware
from tests.machines import FEATURED, SMALL
from tests.rtl.test_accumulator import revisiting_job
from tests.sim.campaign import check, random_job

pytestmark = pytest.mark.verify

WRONG_VALUES, WRONG_CYCLES, HANGS = "wrong from", "predicted", "watchdog"


class Mutant(NamedTuple):
    file: str
    right: str
    wrong: str
    symptom: str = WRONG_VALUES
    machine: Hardware = FEATURED


MUTANTS = {
    "ties round upward": Mutant(
        "vector/lane.py", "once = Mux(negative, almost_half, half)", "once = half", machine=SMALL
    ),
    "the array drains one cycle longer": Mutant(
        "matrix/engine.py",
        '"done", drain_cycles,',
        '"done", drain_cycles + 1,',
        WRONG_CYCLES,
        SMALL,
    ),
    "the accumulator forwards nothing": Mutant(
        "accumulator.py", "adds & follows[0]", "adds & 0", machine=SMALL
    ),
    "a filter's points move a row too fast": Mutant(
        "array.py", 'filtering.delay(self.x_out, "previous_x")', "self.x_out"
    ),
    "a filter has a tap too many": Mutant("matrix/tiles.py", "column < taps", "column <= taps"),
    "a gated column's stale sum counts": Mutant(
        "array.py", "Mux(valid[-1], cells[-1].sum_out, 0)", "cells[-1].sum_out"
    ),
    "a gated lane stops while it is in use": Mutant("vector/pointwise.py", "full | last,", "last,"),
    "the single-port accumulator ignores the rows' parity": Mutant(
        "matrix/engine.py", "adds & out_of_step &", "0 &"
    ),
    "a vector's write does not wait for the accumulator's port": Mutant(
        "accumulator.py", "waits.eq((write.enable | waits) & is_read)", "waits.eq(0)"
    ),
    "a single-port queue is read out too soon": Mutant(
        "dispatch/queue.py",
        "waiting.any() & ~occupied & may_read",
        "waiting.any() & ~occupied",
        HANGS,
    ),
    "a narrow window loses an operand's last quarter": Mutant(
        "vector/points.py", "for part in range(1, parts):", "for part in range(1, parts - 1):"
    ),
    "packed weights have their halves exchanged": Mutant(
        "matrix/tiles.py", "both[4:], both[:4]", "both[:4], both[4:]"
    ),
    "the second shadow chain is not delayed": Mutant(
        "array.py", "late, row = chain * chain_rows,", "late, row = 0,"
    ),
    "a vector's operands change too soon": Mutant(
        "vector/settings.py", "OPERANDS = 4", "OPERANDS = 3"
    ),
    "a vector's rounding changes too soon": Mutant(
        "vector/settings.py", "PRODUCT = 9", "PRODUCT = 6"
    ),
    "a vector's clamp changes too late": Mutant(
        "vector/settings.py", "RESULTS = 14", "RESULTS = 15"
    ),
    "a vector starts early though it reads the last result": Mutant(
        "vector/pointwise.py", " & ~points.reads_result", ""
    ),
    "a gated lane stops before the last vector has left it": Mutant(
        "vector/pointwise.py", 'settings.pass_on(used, "used_lanes", Turn.PRODUCT)', "0"
    ),
    "a matrix streams before it has its banks": Mutant(
        "matrix/engine.py", "may_begin &= issue.may_stream", "pass"
    ),
    "a matrix passes its banks on a cycle too soon": Mutant(
        "matrix/engine.py", "drain_cycles - early_cycles,", "drain_cycles - early_cycles - 1,"
    ),
    "a store passes its banks on before it has read them": Mutant(
        "dma/store.py", "eq(reading & ready |", "eq(accept |"
    ),
}
GENERATE = """
from diastole.dsa.hardware import Hardware
from diastole.rtl.verilog import generate
print(generate(Hardware(**{knobs})))
"""


@pytest.mark.parametrize("name", MUTANTS)
def test_a_fault_is_caught(name, tmp_path):
    file, right, wrong, symptom, machine = MUTANTS[name]
    package = shutil.copytree(Path(diastole.__file__).parent, tmp_path / "diastole")
    source = package / "rtl" / file
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))
    command = [sys.executable, "-c", GENERATE.format(knobs=machine.knobs())]
    verilog = subprocess.check_output(command, cwd=tmp_path, text=True)

    def shows(jobs):
        try:
            failures = check(jobs, verilog=verilog)
        except MismatchError as error:
            failures = {0: [str(error)]}
        return any(symptom in problem for problems in failures.values() for problem in problems)

    batches = ([random_job(machine, seed) for seed in range(n, n + 5)] for n in range(0, 40, 5))
    assert (machine is SMALL and shows([revisiting_job(1)])) or any(map(shows, batches))
