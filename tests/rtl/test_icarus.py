"""The exported Verilog in a four-state, event-driven simulator."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import diastole
from tests.machines import FEATURED, TINY

pytestmark = [
    pytest.mark.verify,
    pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog on the PATH"),
]
BUFFERS = ("program.bin", "constants.bin", None, "inputs.bin", None)
CONVOLUTION = "conv2d:size=4,channels=3,filters=3"


@pytest.mark.parametrize(
    ("language", "workload", "hardware"),
    [
        ("-g2005", CONVOLUTION, TINY),
        ("-g2012", CONVOLUTION, TINY),
        ("-g2012", "ds-cnn:frames=10,bands=4,width=5,classes=3", FEATURED),
        ("-g2012", "grouped-conv:size=4,channels=3,filters=3,groups=3,kernel=2", FEATURED),
    ],
    ids=["2005", "2012", "gated", "gated-filter"],
)
def test_an_exported_program_runs_with_no_unknown_on_the_buses(
    tmp_path, language, workload, hardware
):
    (compiled,) = diastole.export(workload, tmp_path, hardware).values()
    (folder,) = (tmp_path / "programs").iterdir()
    buffers = ((folder / name).read_bytes() if name else b"" for name in BUFFERS)
    image = np.frombuffer(b"".join(each.ljust(1 << 16, b"\0") for each in buffers), "<u4")
    (tmp_path / "image.hex").write_text("".join(f"{word:08x}\n" for word in image))
    bench = Path(__file__).with_name("icarus_bench.v")
    build = ["iverilog", language, "-o", "bench", bench, "diastole_top.v"]
    subprocess.run(build, cwd=tmp_path, check=True)
    run = subprocess.run(["vvp", "bench"], cwd=tmp_path, capture_output=True, text=True)
    assert "PASS" in run.stdout, run.stdout
    lines = (tmp_path / "outputs.hex").read_text().splitlines()
    outputs = np.array([int(line, 16) for line in lines if not line.startswith("//")], "<u4")
    size_bytes = compiled.program.outputs[0].size_bytes
    assert outputs.tobytes()[:size_bytes] == (folder / "expected.bin").read_bytes()[:size_bytes]
