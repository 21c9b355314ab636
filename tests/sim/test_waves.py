"""Where a finished trace goes, and what a trace of activity holds."""

import os
import re

import pytest

from diastole.dsa.errors import UserError
from diastole.sim.verilator.bench import PERIOD_NS
from diastole.sim.verilator.harness import Job, _keep_trace, run_many
from tests.sim.programs import BYTES
from tests.sim.test_session import SAMPLES, running_sum


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace"
    path.write_bytes(b"waves")
    return path


def test_a_trace_goes_through_a_link(trace, tmp_path):
    link, path = tmp_path / "link", tmp_path / "run.fst"
    link.symlink_to(path)
    _keep_trace(trace, link)
    assert link.is_symlink() and path.read_bytes() == b"waves"


def test_a_trace_goes_into_a_pipe(trace, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        _keep_trace(trace, pipe)
        assert pipe.is_fifo() and reader.read() == b"waves"


def test_waves_and_activity_together_are_refused(tmp_path):
    with pytest.raises(UserError, match="not both"):
        run_many([Job(running_sum(True), SAMPLES[0])], waves=tmp_path / "a", saif=tmp_path / "b")


@pytest.mark.verify
def test_activity_is_that_of_the_last_run_alone(tmp_path):
    summing, path = running_sum(on_chip=True), tmp_path / "run.saif"
    jobs = [Job(summing, each, continues=number > 0) for number, each in enumerate(SAMPLES)]
    cycles = run_many(jobs, saif=path)[-1].cycles
    text = path.read_text()
    duration = int(re.search(r"\(DURATION (\d+)\)", text)[1])
    assert cycles <= duration / PERIOD_NS <= cycles + 4
    accelerator = text[text.index("(INSTANCE accelerator") :]

    def high_time_and_toggles(name):
        net = re.search(rf"\({name} \(T0 \d+\) \(T1 (\d+)\).*\(TC (\d+)\)", accelerator)
        return int(net[1]), int(net[2])

    assert high_time_and_toggles("clk")[1] == pytest.approx(2 * duration / PERIOD_NS, abs=2)
    assert high_time_and_toggles("m_axi_wvalid") == (PERIOD_NS * BYTES // 8, 2)
    assert "(INSTANCE cell" in accelerator
