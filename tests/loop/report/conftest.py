from typing import NamedTuple

import pytest

import diastole
from tests.kernels import HOSTILE_NAMES, write_kernel
from tests.machines import SMALL


class Written(NamedTuple):
    result: object
    page: object


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A workload whose file and layers are named like markup and formulas."""
    return write_kernel(tmp_path_factory.mktemp("hostile") / "=1+1<b>x.py", HOSTILE_NAMES)


@pytest.fixture(scope="session")
def study(hostile):
    folder = hostile.parent / "a study"
    result = diastole.sweep(
        [diastole.StudyWorkload(hostile, name=HOSTILE_NAMES[0]), hostile],
        folder,
        hardware=SMALL,
        vary={"rows": [2, 4, 16], "bus_bytes": [4, 16]},
        limits=diastole.Limits(max_area_mm2=diastole.simulate(hostile, SMALL).area.total_mm2 * 5),
        verify=0,
        jobs=1,
    )
    return Written(result, folder / "report.html")


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """A search whose front is at another effort than its points."""
    folder = tmp_path_factory.mktemp("searched")
    vary = {"rows": [2, 4, 8], "bus_bytes": [4, 8, 16], "queue_depth": [2, 4], "banks": [4, 6, 8]}
    settings = {"budget": 6, "max_steps": 20, "system": "mcu-flash", "verify": 0, "jobs": 1}
    result = diastole.explore("ds-cnn:width=8", folder, hardware=SMALL, vary=vary, **settings)
    return Written(result, folder / "report.html")


@pytest.fixture(scope="session")
def simulation(hostile):
    run = diastole.simulate(hostile, SMALL)
    run.write_report(hostile.with_name("run.html"))
    return Written(run, hostile.with_name("run.html"))
