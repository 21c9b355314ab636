"""The SRAM wrappers can be swapped for macros that promise only what the hand-off says."""

import re

import pytest

from diastole.dsa.memories import memories
from diastole.sim.verilator import build
from tests.machines import SMALL
from tests.sim.campaign import check, random_job

MACRO = """\
module {sram.module} (
  input clk, {control}, input [{parts}-1:0] write_mask,
  input [{sram.bits}-1:0] write_data, output reg [{sram.bits}-1:0] read_data
);
  {wires}
  reg [{sram.bits}-1:0] cells [{sram.words}];
  always @(posedge clk)
    for (int low = 0; low < {sram.bits}; low += {sram.mask_bits}) begin
      automatic bit written = writes && write_mask[low / {sram.mask_bits}];
      automatic bit defined = reads && !(written && write_address == read_address);
      if (written) cells[write_address][low+:{sram.mask_bits}] <= write_data[low+:{sram.mask_bits}];
      read_data[low+:{sram.mask_bits}] <=
          defined ? cells[read_address][low+:{sram.mask_bits}] : {{{sram.mask_bits}{{$urandom}}}};
    end
endmodule"""


def macro(sram):
    """A memory that reads garbage whenever it may."""
    address = f"[{max(1, (sram.words - 1).bit_length())}-1:0]"
    if sram.ports == 1:
        control = f"enable, write, input {address} address"
        wires = "wire reads = enable && !write, writes = enable && write;"
        wires += f"wire {address} read_address = address, write_address = address;"
    else:
        control = f"read, write, input {address} read_address, write_address"
        wires = "wire reads = read, writes = write;"
    return MACRO.format(sram=sram, control=control, wires=wires, parts=sram.bits // sram.mask_bits)


@pytest.mark.verify
def test_results_rest_on_no_idle_or_colliding_read():
    verilog = build.cached_verilog(SMALL, print).decode()
    for sram in memories(SMALL):
        wrapper = rf"module {sram.module} \(.*?endmodule"
        verilog, count = re.subn(wrapper, macro(sram), verilog, flags=re.S)
        assert count == 1
    assert check([random_job(SMALL, seed) for seed in range(24)], verilog=verilog) == {}
