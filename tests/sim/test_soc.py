"""The RISC-V SoC: its export, its host script, and its firmware under Verilator."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import threading

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import diastole
from diastole.api import quiet
from diastole.api.job import export_job
from diastole.sim.soc import host
from diastole.sim.soc.simulator import running
from tests.kernels import kernel_values, write_kernel
from tests.machines import TINY

MACHINE = TINY.replace(rows=4, cols=4, scratchpad_kib=32, accumulator_kib=4, instruction_kib=2)
KWS, WAKE_WORD = "mlperf-tiny/kws_int8.tflite", "micro-wake-word/okay_nabu.tflite"


def layout(folder):
    return json.loads((folder / "soc/soc.json").read_text())


@pytest.fixture(scope="module")
def board(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    diastole.export(shared / "models" / KWS, folder, MACHINE, soc="ULX3S")
    return folder


def test_a_small_model_is_held_by_the_bitstream(board):
    (program,) = layout(board)["programs"].values()
    assert layout(board)["memory"] == "ram"
    assert program["uploads"] == {}
    words = (board / "soc/soc_buffers.init").read_text().split()
    memory = b"".join(bytes.fromhex(word)[::-1] for word in words)
    (constants,) = board.glob("programs/*/constants.bin")
    start = program["buffers"]["constants"]["address"] - program["buffers"]["program"]["address"]
    assert memory[start:].startswith(constants.read_bytes())


def test_a_larger_model_goes_to_the_boards_dram(tmp_path):
    diastole.export("matmul:m=4,n=1024,k=1024", tmp_path, MACHINE, soc="ecpix5")
    (program,) = layout(tmp_path)["programs"].values()
    assert layout(tmp_path)["memory"] == "ddr3"
    assert all((tmp_path / "soc" / name).is_file() for name in program["uploads"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"soc": "arty"}, "ulx3s or ecpix5"),
        ({"soc": "ulx3s", "clock_mhz": 80}, "runs at 50 MHz"),
        ({"soc": "ulx3s", "device": "xc7a35t"}, "Leave out --device"),
        ({"soc": "ulx3s", "system": "soc-ddr3"}, "Use --system soc-sdram"),
        ({"soc": "ulx3s", "hardware": "ref16"}, "does not fit ulx3s"),
    ],
)
def test_what_cannot_be_on_the_board_is_refused(tmp_path, settings, cause):
    with pytest.raises(diastole.UserError, match=cause):
        diastole.export("matmul:m=8,n=8,k=8", tmp_path / "out", **{"hardware": MACHINE} | settings)
    assert not (tmp_path / "out").exists()


def test_the_host_quantizes_as_the_model_states(shared, board):
    (given,) = Interpreter(str(shared / "models" / KWS)).get_input_details()
    (program,), (scale, zero_point) = layout(board)["programs"].values(), given["quantization"]
    steps = np.random.default_rng(0).integers(-300, 300, given["shape"])
    packed = np.frombuffer(host.pack_inputs(program, [(steps - 0.3) * scale]), np.int8, steps.size)
    np.testing.assert_array_equal(packed, np.clip(steps + zero_point, -128, 127).ravel())
    for wrong, cause in ((steps, "from -128 to 127"), (steps[:, 1:], "has the shape")):
        with pytest.raises(host.SocError, match=cause):
            host.pack_inputs(program, [wrong])


def test_a_search_for_a_board_leaves_room_for_the_soc(tmp_path):
    result = diastole.explore("fir:taps=8", soc="ulx3s", budget=4, max_steps=0, verify=0, jobs=1)
    best = result.recommendation
    assert best.clock_mhz == 50
    assert best.hardware.paced_bursts
    (exported,) = diastole.export("fir:taps=8", tmp_path, best.hardware, soc="ulx3s").values()
    assert exported.hardware == best.hardware


@contextlib.contextmanager
def serial_port(soc):
    """The name of a terminal whose other end is the simulated SoC's UART."""
    ours, theirs = os.openpty()

    def carry(read, write):
        with contextlib.suppress(OSError, ValueError):
            while data := read():
                write(data)

    ends = [
        (lambda: os.read(ours, 4096), soc._link.write),
        (lambda: soc._link.read(1), lambda data: os.write(ours, data)),
    ]
    for end in ends:
        threading.Thread(target=carry, args=end, daemon=True).start()
    try:
        yield os.ttyname(theirs)
    finally:
        os.close(theirs)
        os.close(ours)


@pytest.mark.verify
def test_the_host_script_prints_numpys_outputs_over_a_serial_port(tmp_path, monkeypatch, capsys):
    compiled = diastole.compile(write_kernel(tmp_path / "kernel.py"), MACHINE, system="soc-ram")
    inputs, outputs = kernel_values()
    files = [tmp_path / f"{name}.npy" for name in inputs]
    for file, values in zip(files, inputs.values(), strict=True):
        np.save(file, values)
    with running({"net": export_job(compiled, 0)}, "ram", quiet) as soc, serial_port(soc) as port:
        monkeypatch.setattr(sys, "argv", ["host.py", port, *map(str, files), "--timeout", "60"])
        runpy.run_path(str(soc._folder / "host.py"), run_name="__main__")
    *lines, cycles = capsys.readouterr().out.splitlines()
    assert lines == [f"{name}: {values.tolist()}" for name, values in outputs.items()]
    assert int(cycles.split()[1]) == pytest.approx(compiled.cycles, rel=0.05)


@pytest.mark.verify
@pytest.mark.parametrize(("memory", "tolerance"), [("ram", 0.05), ("sdram", 0.15)])
def test_models_equal_litert_in_the_cycles_that_the_probe_predicts(
    shared, tmp_path, memory, tolerance
):
    any_program = diastole.compile("matmul:m=8,n=8,k=8", MACHINE, system=f"soc-{memory}")
    with running({"any": export_job(any_program, 0)}, memory, quiet) as soc:
        (tmp_path / "probed.toml").write_text(soc.probe())
    for name in (KWS, WAKE_WORD):
        path = str(shared / "models" / name)
        litert = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        litert.allocate_tensors()
        (given,), (result,) = litert.get_input_details(), litert.get_output_details()
        inputs = np.random.default_rng(0).integers(-12, 13, (3, *given["shape"]), np.int8)
        run = diastole.simulate(
            path, MACHINE, inputs=inputs, runs=3, system=tmp_path / "probed.toml", engine="soc"
        )
        for sample, output in zip(inputs, *run.outputs.values(), strict=True):
            litert.set_tensor(given["index"], sample)
            litert.invoke()
            np.testing.assert_array_equal(output, litert.get_tensor(result["index"]))
        assert run.model_cycles == pytest.approx(run.cycles, rel=tolerance)


@pytest.mark.verify
def test_the_exported_script_builds_the_firmware(board):
    subprocess.run([sys.executable, board / "soc/build.py", "--firmware"], check=True)
    first_instruction = int((board / "soc/soc_rom.init").read_text().split()[0], 16)
    assert first_instruction & 3 == 3
