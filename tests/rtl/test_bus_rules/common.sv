// Rules that several channels share. `checks` is low in the first cycle, which is the reset.

// Once offered, a payload stays until it is taken.
module stable #(parameter BITS = 1) (input clk, checks, valid, ready, input [BITS-1:0] payload);
  reg waited = 0;
  reg [BITS-1:0] offered;
  always @(posedge clk) {waited, offered} <= {checks && valid && !ready, payload};
  always @* if (waited) assert (valid && payload == offered);
endmodule

// Whole aligned beats, no more of them than allowed, and within one 4 KiB page.
module legal_burst (input applies, input [31:0] address, input [7:0] length);
  localparam LANE_BITS = $clog2(`BUS_BYTES);
  wire [12:0] last_beat = address[11:LANE_BITS] + length;
  always @*
    if (applies) begin
      assert (length < `MAX_BURST_BEATS);
      assert (address[LANE_BITS-1:0] == 0);
      assert (last_beat < 4096 / `BUS_BYTES);
    end
endmodule

// What induction must know of an engine's queue of eight beats: its counts agree, and what it
// holds is legal. A burst's length and address lie at bit BURST of each row.
module burst_queue #(parameter BITS = 1, BURST = 0) (
    input checks,
    input [2:0] produce, consume,
    input [3:0] level,
    input [8*BITS-1:0] rows
);
  wire [2:0] distance = produce - consume;
  always @* if (checks) assert (level <= 8 && level[2:0] == distance);
  for (genvar row = 0; row < 8; row++) begin : each
    wire [2:0] age = row - consume;
    legal_burst held (checks && age < level, rows[row*BITS+BURST+10+:32], rows[row*BITS+BURST+2+:8]);
  end
endmodule

// After `flatten`, Yosys joins a `hierconn` wire to the signal of its name inside the design.
`define INSIDE (* hierconn *) wire
