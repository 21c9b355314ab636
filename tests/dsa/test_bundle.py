import dataclasses
import json

import numpy as np
import pytest

from diastole.dsa import bundle
from diastole.dsa.errors import UserError
from diastole.dsa.folders import OutputFolder
from diastole.dsa.system_file import apply_system
from diastole.sim import iss
from diastole.sim.timing import time_program
from tests.machines import SMALL
from tests.random_programs import random_program


@pytest.fixture(scope="module")
def case():
    return random_program(SMALL, 1)


@pytest.fixture
def folder(case, tmp_path):
    extra = {"note": "café", "sizes": {2: 1, 10: 2}}
    OutputFolder(tmp_path / "a b").write(bundle.files(case[0], extra))
    return tmp_path / "a b"


def test_a_loaded_program_has_the_same_values_cycles_and_layers(case, folder):
    original, inputs = case
    program, extra = bundle.load(folder)
    assert extra == {"note": "café", "sizes": {"2": 1, "10": 2}}
    assert (program.hardware, program.layer_names) == (SMALL, original.layer_names)
    assert time_program(program).layers == time_program(original).layers
    np.testing.assert_equal(iss.run(program, inputs), iss.run(original, inputs))


def test_other_hardware_is_refused_but_another_memory_is_not(folder):
    with pytest.raises(UserError, match=r"other hardware, with rows = 4 \(not 8\)"):
        bundle.load(folder, SMALL.replace(rows=8))
    assert bundle.load(folder, SMALL.replace(memory_latency=7))[0].hardware.memory_latency == 7


def test_a_system_that_needs_a_missing_knob_is_refused_with_the_way_out(folder):
    with pytest.raises(
        UserError, match=r"without paced_bursts, which the system mcu-flash .* again"
    ):
        bundle.load(folder, apply_system("mcu-flash", SMALL, 100)[0])


def test_only_a_folder_with_something_new_has_a_new_version(case):
    def version(**knobs):
        program = dataclasses.replace(case[0], hardware=SMALL.replace(**knobs))
        return json.loads(bundle.files(program)[bundle.MANIFEST])["version"]

    assert (version(), version(max_burst_beats=16)) == (1, 2)


@pytest.mark.parametrize("name", [bundle.MANIFEST, bundle.IMAGE, bundle.CONSTANTS])
def test_a_truncated_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(UserError, match=name):
        bundle.load(folder)
    (folder / name).unlink()
    with pytest.raises(UserError, match=name):
        bundle.load(folder)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"version": 3}, "has version 3"),
        ({"format": 1}, "not the manifest"),
        ({"inputs": 3}, "edited"),
    ],
)
def test_an_edited_manifest_is_refused(folder, edit, complaint):
    path = folder / bundle.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(UserError, match=complaint):
        bundle.load(folder)
