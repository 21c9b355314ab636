import numpy as np
import pytest

import diastole
from diastole.sim import iss
from tests.kernels import kernel_values, write_kernel
from tests.machines import SMALL


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return diastole.compile(write_kernel(tmp_path_factory.mktemp("api") / "kernel.py"), SMALL)


def test_a_compiled_workload_gives_numpys_values(compiled):
    inputs, outputs = kernel_values()
    run = diastole.simulate(compiled, inputs=inputs)
    assert (run.hardware, run.cycles) == (SMALL, compiled.cycles)
    np.testing.assert_equal(run.outputs, outputs)


def test_no_tensor_is_computed_until_outputs_are_read(compiled, monkeypatch):
    runs = []
    real = iss.Session.run
    monkeypatch.setattr(iss.Session, "run", lambda *given: runs.append(1) or real(*given))
    run = diastole.simulate(compiled)
    run.to_json()
    assert not runs
    assert run.outputs is run.outputs
    assert len(runs) == 1


def test_random_inputs_follow_the_seed(compiled):
    first, again, other = (
        diastole.simulate(compiled, seed=s).outputs["product"] for s in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_slower_clock_changes_latency_and_not_cycles(compiled):
    run = diastole.simulate(compiled, clock_mhz=2)
    assert run.latency_ms == pytest.approx(compiled.cycles / 2000)


def test_programs_for_different_machines_are_not_exported_together(compiled, tmp_path):
    with pytest.raises(diastole.UserError, match="other hardware"):
        diastole.export(compiled, tmp_path, "mcu16")


def test_hardware_may_be_the_knobs_of_a_json_result(compiled):
    assert diastole.load_hardware(diastole.simulate(compiled).to_json()["hardware"]) == SMALL


def test_a_tensor_is_not_a_workload():
    with pytest.raises(diastole.UserError, match=r"dsl\.Workload"):
        diastole.simulate(diastole.dsl.input("a", (3,), diastole.dsl.i8))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="simulat"):
        diastole.simulat  # noqa: B018
