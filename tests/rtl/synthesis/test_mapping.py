"""Yosys and nextpnr on designs small enough to count by hand."""

import pytest

from diastole.dsa.cost.devices import device
from diastole.dsa.errors import UserError
from diastole.rtl.synthesis import asic, fpga, tools
from diastole.rtl.synthesis.cells import default_cells
from diastole.rtl.synthesis.paths import longest_paths

# The first start of Yosys compiles it, which takes a minute of processor time.
pytestmark = pytest.mark.verify

GATES = """
module diastole_top(input clk, input [3:0] a, b, output [3:0] y);
  row block (.clk(clk), .a(a), .b(b), .y(y));
endmodule
module row(input clk, input [3:0] a, b, output [3:0] y);
  pair low (.clk(clk), .a(a[1:0]), .b(b[1:0]), .y(y[1:0]));
  pair high (.clk(clk), .a(a[3:2]), .b(b[3:2]), .y(y[3:2]));
endmodule
module pair(input clk, input [1:0] a, b, output reg [1:0] y);
  always @(posedge clk) y <= ~(a & b);
endmodule
"""
MULTIPLIER = """
module diastole_top(input clk, input write, input [3:0] at, input [15:0] a, output reg [31:0] y);
  wire [15:0] b;
  store block (.clk(clk), .write(write), .at(at), .a(a), .b(b));
  always @(posedge clk) y <= a * b;
endmodule
module store(input clk, input write, input [3:0] at, input [15:0] a, output reg [15:0] b);
  reg [15:0] words [0:15];
  always @(posedge clk) if (write) words[at] <= a; else b <= words[at];
endmodule
"""


def test_area_is_the_sum_of_the_librarys_cells():
    mapped = asic.map_to_cells(GATES, (), default_cells(), print)
    nand_um2, flip_flop_um2 = 7.2576, 48.9888
    assert mapped.logic_um2()["block"] == pytest.approx(4 * (nand_um2 + flip_flop_um2))


def test_the_longest_path_runs_from_register_to_register():
    verilog = """
    module diastole_top(input clk, a, b, output reg y);
      reg p, q;
      always @(posedge clk) {p, q, y} <= {a, b, ~(p & q)};
    endmodule
    """
    longest = longest_paths(asic.map_to_cells(verilog, (), default_cells(), print).design, {})[0]
    assert (longest.gates, longest.end) == (1, "y")


def gated(statement):
    verilog = f"""
    module diastole_top(input clk, rst, load, input [3:0] a, output reg [3:0] y);
      always @(posedge clk) {statement}
    endmodule
    """
    return asic.map_to_cells(verilog, (), default_cells(), print, gated=True).design


def test_flip_flops_on_one_enable_share_a_clock_gate():
    design = gated("if (load) y <= a;")
    (gate,) = design.cells["clock_gate"].outputs
    assert design.cells["flip_flop"].inputs[:, 1].tolist() == [gate] * 4


def test_no_gate_keeps_a_reset_from_its_flip_flops():
    assert "clock_gate" not in gated("if (rst) y <= 0; else if (load) y <= a;").cells


@pytest.mark.parametrize(
    ("body", "message"),
    [("always @* if (clk) y = a;", "latch"), ("always @* y = ~(y & a);", "check -assert")],
)
def test_a_latch_or_a_loop_is_refused(body, message):
    verilog = GATES.replace("always @(posedge clk) y <= ~(a & b);", body)
    with pytest.raises(UserError, match=f"failed on pair.*{message}"):
        asic.map_to_cells(verilog, (), default_cells(), print)


def test_a_result_is_reused_unless_its_input_changed_or_it_was_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("DIASTOLE_CACHE", str(tmp_path / "a cache"))

    def ports(name):
        files = {"m.v": f"module m(input {name}); endmodule"}
        return list(tools.run_yosys(["read_verilog -noblackbox m.v"], files, "m")["ports"])

    assert ports("a") == ["a"]
    (entry,) = tools.cache_folder().iterdir()
    written = entry.stat().st_ino
    assert ports("a") == ["a"]
    assert entry.stat().st_ino == written
    entry.write_bytes(entry.read_bytes()[:20])
    assert (ports("a"), ports("b")) == (["a"], ["b"])


def test_a_missing_tool_says_what_to_install():
    with pytest.raises(UserError, match=r"no-such-tool.*\.\[synth\]"):
        tools.Tool("no-such-tool", "run").run([], {}, "nothing")


@pytest.mark.parametrize("family", ["ecp5", "xc7"])
def test_an_sram_takes_a_block_ram_and_a_multiplier_a_dsp(family):
    blocks = fpga.map_to_fabric(MULTIPLIER, ["store"], family, print).blocks
    assert (blocks["block"].block_rams, blocks["top"].dsps) == (1, 1)


def test_the_routed_path_runs_from_the_ram_through_the_multiplier():
    fitted = fpga.map_to_fabric(MULTIPLIER, ["store"], "ecp5", print)
    path = fpga.place_and_route(fitted, device("ecp5-25f"), print)
    assert path.from_sram
    assert path.start.startswith("block.words")
    assert 8 < path.delay_ns < 20
