"""Set-up programs, and runs that carry state."""

import dataclasses

import numpy as np
import pytest

from diastole.dsa import bundle, isa
from diastole.dsa.fixed import Alu
from diastole.dsa.folders import OutputFolder
from diastole.dsa.isa import Region
from diastole.dsa.system_file import apply_system
from diastole.sim import iss
from diastole.sim.timing import time_program
from tests.machines import SMALL
from tests.sim.programs import BYTES, X, bank, copy, load, program, store, stream

START = X[::-1].copy()
SAMPLES = [{"x": np.roll(X, shift)} for shift in range(3)]
SUMS = list(START + np.cumsum([each["x"] for each in SAMPLES], axis=0, dtype=np.int8))


def running_sum(on_chip):
    """y is START plus every x so far. The sum waits in a bank, or in the workspace."""
    add = copy(bank(2), bank(0), alu=Alu.ADD, b=stream(bank(1), 4))
    setup = [load(bank(1), Region.CONSTANTS)]
    if on_chip:
        body = [add, copy(bank(1), bank(2))]
    else:
        setup.append(store(bank(1), Region.WORKSPACE))
        body = [load(bank(1), Region.WORKSPACE), add, store(bank(2), Region.WORKSPACE)]
    return dataclasses.replace(
        program(*body, store(bank(2))),
        region_bytes=(BYTES,) * len(Region),
        pack=START.tobytes,
        setup=(*setup, isa.Halt()),
    )


@pytest.mark.parametrize("on_chip", [True, False])
def test_state_lasts_from_run_to_run_until_a_reset(on_chip):
    session = iss.Session(running_sum(on_chip))
    for _ in range(2):
        np.testing.assert_array_equal([session.run(each)["y"] for each in SAMPLES], SUMS)
        session.reset()


def test_the_setup_is_timed_apart_from_the_run():
    summing = running_sum(on_chip=False)
    alone = time_program(dataclasses.replace(summing, instructions=summing.setup, setup=()))
    without = time_program(dataclasses.replace(summing, setup=()))
    timing = time_program(summing)
    assert (timing.cycles, timing.setup_cycles) == (without.cycles, alone.cycles)
    assert without.setup_cycles == 0


def test_a_folder_keeps_the_setup_and_the_system(tmp_path):
    hardware, _ = apply_system("qspi-psram", SMALL, 100)
    saved = dataclasses.replace(running_sum(on_chip=True), hardware=hardware)
    OutputFolder(tmp_path).write(bundle.files(saved))
    loaded, _ = bundle.load(tmp_path)
    assert (loaded.hardware, loaded.setup) == (hardware, saved.setup)
    np.testing.assert_array_equal(iss.run(loaded, SAMPLES[0])["y"], SUMS[0])
