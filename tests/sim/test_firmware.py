"""The parts of an export that go into a user's firmware and build."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import diastole
from diastole.api.job import export_job
from diastole.dsa.folders import OutputFolder
from diastole.sim.handoff.export import software_files
from diastole.sim.verilator import toolchain
from tests.machines import TINY

CONVERSIONS = """
#include "diastole_programs.h"
size_t quantize(const float *reals, void *buffer) {
    return diastole_quantize(diastole_programs[0]->inputs, reals, buffer);
}
size_t dequantize(const void *buffer, float *reals) {
    return diastole_dequantize(diastole_programs[0]->outputs, buffer, reals);
}
uint32_t side(int dimension) { return diastole_programs[0]->inputs->shape[dimension]; }
"""
SCRIPT = """
MEMORY { flash : ORIGIN = 0x100000, LENGTH = 1M  sram : ORIGIN = 0x400000, LENGTH = 1M }
REGION_ALIAS("DIASTOLE_ROM", flash);
REGION_ALIAS("DIASTOLE_RAM", sram);
SECTIONS { INCLUDE firmware/diastole.ld
  .text : { *(.text* .rodata* .eh_frame) } > flash  .data : { *(.data* .bss*) } > sram }
"""
TWO_PARTS = """<ir_version: 9, opset_import: ["" : 17]>
parts (float[3,2] x) => (float[3,4] y)
<float[2,2] small = {0.01, 0.02, -0.01, 0.03}, float[2,2] large = {90, -70, 50, 30}>
{ a = MatMul(x, small) b = MatMul(x, large) y = Concat<axis=1>(a, b) }"""


def written(workload, folder):
    compiled = diastole.compile(workload, "mcu16")
    OutputFolder(folder).write(software_files({"net": export_job(compiled, 0)}))
    return compiled


def cc(folder, *arguments):
    strict = "-std=c99 -ffreestanding -Wall -Wextra -Wconversion -Werror -I. -Idriver"
    as_c = (("-x", "c", each) if each.endswith(".c") else (each,) for each in arguments)
    command = [toolchain.require(print).compiler[0], *strict.split(), *sum(as_c, ())]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def conversions(folder):
    (folder / "user.c").write_text(CONVERSIONS)
    cc(folder, "-shared", "-fPIC", "user.c", "driver/diastole_tensors.c", "-o", "user.so")
    return ctypes.CDLL(str(folder / "user.so"))


@pytest.mark.parametrize(
    "model", ["mlperf-tiny/kws_int8.tflite", "coral/mobilenet_v1_0.25_128_quant.tflite"]
)
def test_the_header_converts_with_litert_s_shapes_scales_and_zero_points(shared, tmp_path, model):
    written(shared / "models" / model, tmp_path)
    library, interpreter = conversions(tmp_path), Interpreter(str(shared / "models" / model))
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert [library.side(n) for n in range(4)] == x["shape"].tolist()

    scale, zero_point = x["quantization"]
    steps = np.random.default_rng(0).integers(-300, 300, x["shape"])
    found, limits = np.zeros(x["shape"], x["dtype"]), np.iinfo(x["dtype"])
    reals = ((steps + 0.3) * scale).astype(np.float32)
    assert library.quantize(reals.ctypes, found.ctypes) == found.size
    np.testing.assert_array_equal(found, np.clip(steps + zero_point, limits.min, limits.max))

    scale, zero_point = y["quantization"]
    stored = np.random.default_rng(0).integers(0, 256, y["shape"]).astype(y["dtype"])
    reals = np.zeros(y["shape"], np.float32)
    library.dequantize(stored.ctypes, reals.ctypes)
    np.testing.assert_allclose(reals, (stored.astype(int) - zero_point) * scale, rtol=1e-6)


def test_each_part_of_an_output_gets_its_own_scale_in_c(tmp_path):
    samples = np.random.default_rng(0).normal(size=(16, 3, 2)).astype(np.float32)
    workload = diastole.load_workload(onnx.parser.parse_model(TWO_PARTS), calibrate=samples)
    compiled, library = written(workload, tmp_path), conversions(tmp_path)
    (slot,) = compiled.program.inputs
    stored, reals = np.zeros(slot.shape, slot.dtype), np.zeros((3, 4), np.float32)
    library.quantize(samples[0].ctypes, stored.ctypes)
    (result,) = workload.evaluate({slot.name: stored}).values()
    library.dequantize(np.ascontiguousarray(result).ctypes, reals.ctypes)
    expected = samples[0] @ [[0.01, 0.02, 90, -70], [-0.01, 0.03, 50, 30]]
    assert (abs(reals - expected) < 0.1 * abs(expected).max(axis=0)).all()


@pytest.mark.skipif(sys.platform != "linux", reason="the images are assembled for ELF")
def test_the_example_links_with_its_program_in_place(tmp_path):
    written("matmul:m=8,n=8,k=8", tmp_path)
    (tmp_path / "link.ld").write_text(SCRIPT)
    sources = ("firmware/example.c", "driver/diastole.c", "driver/diastole_tensors.c")
    images = ("-x", "assembler-with-cpp", "firmware/diastole_images.S")
    link = "-nostdlib -static -fno-stack-protector -Tlink.ld -Wl,-e,diastole_infer,--build-id=none"
    cc(tmp_path, *sources, *images, *link.split(), "-o", "firmware.elf")
    linked = (tmp_path / "firmware.elf").read_bytes()
    assert linked.index((tmp_path / "programs/net/program.bin").read_bytes()) % 4096 == 0


@pytest.mark.verify
def test_fusesoc_builds_and_runs_the_export(tmp_path):
    diastole.export("matmul:m=8,n=8,k=8", tmp_path / "chip", TINY, prefix="left")
    tools = toolchain.require(print)
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ["PATH"], str(tools.verilator.parent)]
    )
    command = ["fusesoc", "--cores-root", "chip", "run", "--target", "sim", "left"]
    environment = {**os.environ, "PATH": path, "XDG_CACHE_HOME": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "\nPASS\n" in result.stdout, result.stdout + result.stderr
