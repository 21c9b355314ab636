"""Where a finished trace goes."""

import os

import pytest

from diastole.sim.verilator.harness import _keep_waves


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace"
    path.write_bytes(b"waves")
    return path


def test_a_trace_goes_through_a_link(trace, tmp_path):
    link, path = tmp_path / "link", tmp_path / "run.fst"
    link.symlink_to(path)
    _keep_waves(trace, link)
    assert link.is_symlink() and path.read_bytes() == b"waves"


def test_a_trace_goes_into_a_pipe(trace, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        _keep_waves(trace, pipe)
        assert pipe.is_fifo() and reader.read() == b"waves"
