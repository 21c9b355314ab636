"""Writes the files of a release. In a checkout of it: python PATH/TO/make.py FOLDER"""

import os
import sys
import tempfile
from pathlib import Path

import interface
import numpy as np
import onnx

import diastole

SMALL = {
    **{"rows": 4, "cols": 8, "vector_lanes": 4, "scratchpad_kib": 24, "banks": 10},
    **{"accumulator_kib": 3, "bus_bytes": 8, "queue_depth": 4, "instruction_kib": 2},
}
STUDY = """version = 1

[[workload]]
source = "matmul:m=32,n=32,k=32"

[search]
budget = 5
verify = 0

[vary]
rows = [2, 4, 8]
cols = [2, 4, 8]
scratchpad_kib = "16..32"
"""
NETWORK = "ds-cnn:width=8"
FLOAT_MODEL = """<ir_version: 9, opset_import: ["" : 17]>
scaled (float[2,3] x) => (float[2,2] y) <float[3,2] w = {1, -2, 0.5, 3, -1, 0.25}>
{ z = MatMul(x, w) y = Relu(z) }"""


def compiled(name, workload, inputs):
    program = diastole.compile(workload, SMALL)
    diastole.save_compiled(program, name, "graph")
    run = diastole.simulate(name, inputs=inputs, output=f"{name}-outputs.npz")
    np.savez_compressed(f"{name}-inputs.npz", **inputs)
    Path(f"{name}-cycles.txt").write_text(f"{run.cycles}\n")
    return program


def make(scratch):
    Path("interface.txt").write_text("".join(f"{line}\n" for line in interface.describe(scratch)))
    ids = (f"{name} {diastole.load_hardware(name).identity}\n" for name in ("ref16", "mcu16"))
    Path("ids.txt").write_text("".join(ids))
    diastole.save_hardware(diastole.Hardware(**SMALL), "hardware.toml")
    shipped = next(Path(diastole.__file__).parent.rglob("ihp-sg13g2.toml"))
    Path("technology.toml").write_bytes(shipped.read_bytes())
    figures = diastole.simulate(interface.WORKLOAD, "hardware.toml", technology="technology.toml")
    Path("area.txt").write_text(f"{figures.area.total_mm2}\n")

    workload = diastole.load_workload(NETWORK)
    network = compiled("network", workload, workload.random_inputs(seed=1))
    Path("schedule.toml").write_text(network.emit("schedule"))
    onnx.save(onnx.parser.parse_model(FLOAT_MODEL), scratch / "scaled.onnx")
    np.save("samples.npy", np.random.default_rng(0).normal(size=(8, 2, 3)).astype("f4"))
    model = diastole.load_workload(scratch / "scaled.onnx", calibrate="samples.npy")
    compiled("float", model, {"x": np.load("samples.npy")[0]})

    Path("study.toml").write_text(STUDY)
    diastole.explore("study.toml", "study", jobs=1)
    Path("study/.lock").unlink()
    # Plotly is most of the page, and all that follows its start can go.
    page = Path("study/report.html")
    page.write_bytes(page.read_bytes()[:2000])


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
