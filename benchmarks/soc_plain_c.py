"""A TFLite model in plain C on the SoC's processor, beside the same model on its accelerator.

python benchmarks/soc_plain_c.py MODEL.tflite [--hw MACHINE]

It takes a chain of convolutions, dense layers and global averages. The C stops before a softmax,
which the accelerator's cycles include, and its output must be LiteRT's. Weights and activations
are in the on-chip RAM, behind the processor's 4 KiB data cache.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import diastole
from diastole.api import quiet
from diastole.rtl.names import DEFAULT_PREFIX
from diastole.sim.handoff.export import Job, software_files
from diastole.sim.soc import build, folder, simulator
from diastole.sim.soc.design import ON_CHIP, ORIGINS, REGISTERS_ORIGIN
from diastole.sim.verilator.build import cached_verilog

HERE = Path(__file__).parent
MOST_CYCLES = (1 << 32) - 1
OPTIONS = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "FULLY_CONNECTED": tflite.FullyConnectedOptions,
}
COUNTER = """
  reg [31:0] count = 0;
  reg answers = 0;
  always @(posedge clk) begin
    count <= count + 1;
    answers <= answers ? !s_axi_rready : s_axi_arvalid;
  end
  assign s_axi_arready = !answers, s_axi_rvalid = answers, s_axi_rdata = count;
endmodule
"""


def counter_in_place_of(verilog: str) -> bytes:
    """The accelerator's ports around a cycle counter, which simulates far faster."""
    top = re.search(r"^module diastole_top\(.*?^endmodule", verilog, re.M | re.S)
    assert top
    ports = re.findall(r"^\s*(?:module|input|output)\b[^;]*;", top[0], re.M)
    return ("\n".join(ports) + COUNTER).encode()


class Network:
    """A model as calls in C, and the contents of the memory that they work in."""

    def __init__(self, path: str) -> None:
        self.litert = Interpreter(
            path,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        self.litert.allocate_tensors()
        (given,) = self.litert.get_input_details()
        sample = np.random.default_rng(0).integers(-12, 13, given["shape"], np.int8)
        self.litert.set_tensor(given["index"], sample)
        self.litert.invoke()
        self.tensors = {each["index"]: each for each in self.litert.get_tensor_details()}
        self.memory, self.calls = bytearray(), []
        self.current, self.expected = self.place(sample), sample
        model = tflite.Model.GetRootAs(Path(path).read_bytes())
        for number in range(model.Subgraphs(0).OperatorsLength()):
            operator = model.Subgraphs(0).Operators(number)
            kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
            if kind not in ("RESHAPE", "SOFTMAX"):
                self.add(kind, operator)

    def place(self, values: Any) -> str:
        self.memory += bytes(-len(self.memory) % 32)
        address = ORIGINS[ON_CHIP] + len(self.memory)
        self.memory += values.tobytes()
        return f"(void *){address:#x}"

    def add(self, kind: str, operator: Any) -> None:
        self.expected = self.litert.get_tensor(operator.Outputs(0))
        output = self.place(np.zeros_like(self.expected))
        if kind == "AVERAGE_POOL_2D" and self.expected.size == self.expected.shape[-1]:
            _, height, width, depth = self.tensors[operator.Inputs(0)]["shape"]
            call = f"average({self.current}, {height * width}, {depth}, {output});"
        elif kind in OPTIONS:
            fields = ", ".join(map(str, [*self.layer(kind, operator), output]))
            call = f"convolve((layer){{{fields}}}, {int(kind == 'DEPTHWISE_CONV_2D')});"
        else:
            raise SystemExit(f"There is no plain C for this {kind}.")
        self.calls.append(call)
        self.current = output

    def layer(self, kind: str, operator: Any) -> list[object]:
        """The fields of a `layer` in C, but for its output."""
        x, w, bias = (self.tensors[index] for index in operator.InputsAsNumpy())
        y, options = self.tensors[operator.Outputs(0)], OPTIONS[kind]()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        if kind == "FULLY_CONNECTED":
            geometry = [1, 1, w["shape"][1], 1, 1, w["shape"][0], 1, 1, 1, 1, 0, 0]
        else:
            strides, window = np.array([options.StrideH(), options.StrideW()]), w["shape"][1:3]
            padding = np.maximum((y["shape"][1:3] - 1) * strides + window - x["shape"][1:3], 0)
            geometry = [*x["shape"][1:], *y["shape"][1:], *window, *strides, *padding // 2]
        (x_scale, x_zero), (y_scale, y_zero) = x["quantization"], y["quantization"]
        biases = self.litert.get_tensor(bias["index"])
        scales = np.broadcast_to(w["quantization_parameters"]["scales"], biases.shape)
        channels = []
        for each, scale in zip(biases, scales, strict=True):
            fraction, exponent = math.frexp(x_scale * float(scale) / y_scale)
            channels.append((each, round(fraction * (1 << 31)), -exponent))
        least = y_zero if options.FusedActivationFunction() else -128
        arrays = self.litert.get_tensor(w["index"]), np.array(channels, "<i4")
        return [*geometry, x_zero, y_zero, least, self.current, *map(self.place, arrays)]

    def header(self) -> str:
        return "\n".join(
            [
                f"#define COUNTER ((volatile uint32_t *){REGISTERS_ORIGIN:#x})",
                f"#define OUTPUT {self.current}",
                f"#define OUTPUT_BYTES {self.expected.size}",
                "__attribute__((noinline)) static void network(void) {",
                *self.calls,
                "}\n",
            ]
        )


def cycles_in_c(path: str, compiled: diastole.Compiled) -> int:
    network, jobs = Network(path), {"model": Job(compiled.program, ())}
    placement = folder.Placement(jobs)
    design = folder.soc_for(placement, ON_CHIP, None, DEFAULT_PREFIX)
    counter = counter_in_place_of(cached_verilog(compiled.hardware, quiet).decode())
    executable = simulator.simulator(design, counter, quiet)
    files = software_files(jobs) | folder.soc_files(placement, ON_CHIP, None, quiet)
    files["soc/firmware/main.c"] = (HERE / "soc_plain_c.c").read_text()
    files["soc/firmware/network.h"] = network.header()
    files["soc/soc_buffers.init"] = build.memory_file(bytes(network.memory), design.bus_bytes)
    with tempfile.TemporaryDirectory() as root:
        simulator.write_files(Path(root), files)
        build.build_firmware(Path(root, "soc"), "-O2")
        command = [str(executable), str(MOST_CYCLES)]
        answer = subprocess.check_output(command, cwd=Path(root, "soc"), input=b"")
    np.testing.assert_array_equal(np.frombuffer(answer[4:], np.int8), network.expected.ravel())
    return int.from_bytes(answer[:4], "little")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--hw", default=str(HERE / "soc_machine.toml"))
    arguments = parser.parse_args()
    compiled = diastole.compile(arguments.model, arguments.hw, system="soc-ram")
    run = diastole.simulate(compiled, engine="soc")
    cycles = cycles_in_c(arguments.model, compiled)
    print(f"Plain C: {cycles:,} cycles, {cycles / run.macs:.1f} for each MAC")
    print(f"The accelerator: {run.cycles:,} cycles, {cycles / run.cycles:.0f} times as fast")


if __name__ == "__main__":
    main()
