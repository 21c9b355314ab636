"""The exported Verilog in a four-state, event-driven simulator."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import diastole
from diastole.dsa.cost.technology_file import load_technology
from tests.machines import FEATURED, TINY
from tests.rtl.macro_models import macro_model

pytestmark = [
    pytest.mark.verify,
    pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog on the PATH"),
]
BUFFERS = ("program.bin", "constants.bin", None, "inputs.bin", None)
CONVOLUTION = "conv2d:size=4,channels=3,filters=3"


def check(export, compiled, *arguments):
    (folder,) = (export / "programs").iterdir()
    buffers = ((folder / name).read_bytes() if name else b"" for name in BUFFERS)
    image = np.frombuffer(b"".join(each.ljust(1 << 16, b"\0") for each in buffers), "<u4")
    (export / "image.hex").write_text("".join(f"{word:08x}\n" for word in image))
    bench = Path(__file__).with_name("icarus_bench.v")
    build = ["iverilog", *arguments, "-o", "bench", bench, "diastole_top.v"]
    subprocess.run(build, cwd=export, check=True)
    run = subprocess.run(["vvp", "bench"], cwd=export, capture_output=True, text=True)
    assert "PASS" in run.stdout, run.stdout
    lines = (export / "outputs.hex").read_text().splitlines()
    outputs = np.array([int(line, 16) for line in lines if not line.startswith("//")], "<u4")
    size_bytes = compiled.program.outputs[0].size_bytes
    assert outputs.tobytes()[:size_bytes] == (folder / "expected.bin").read_bytes()[:size_bytes]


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
    check(tmp_path, compiled, language)


@pytest.mark.parametrize("name", ["ihp-sg13g2", "sky130", "asap7"])
@pytest.mark.parametrize("single", [False, True])
def test_it_runs_with_its_memories_in_a_technology_s_macros(tmp_path, name, single):
    ports = {"single_port_accumulator": single, "single_port_queues": single}
    hardware = TINY.replace(scratchpad_kib=10, banks=4, **ports)
    (compiled,) = diastole.export(CONVOLUTION, tmp_path, hardware, technology=name).values()
    srams = load_technology(name).srams(hardware)
    used = {macro for _, tiling in srams for macro in tiling.macros}
    (tmp_path / "macros.v").write_text("".join(map(macro_model, used)))
    check(tmp_path, compiled, "-g2005", "-DDIASTOLE_SRAM_MACROS", "diastole_srams.v", "macros.v")
