// The AXI4-Lite slave, for any master that keeps its own valids until they are taken.
module rules (input clk, awvalid, wvalid, arvalid, bready, rready);
  reg checks = 0;
  always @(posedge clk) checks <= 1;
  wire awready, wready, arready, bvalid, rvalid, running;
  wire [1:0] bresp, rresp;
  wire [31:0] rdata;
  wire [6:0] attributes;

  block dut (
      .clk, .rst(!checks), .running, .load__attributes(attributes),
      .axi__awvalid(awvalid), .axi__awready(awready), .axi__wvalid(wvalid), .axi__wready(wready),
      .axi__bvalid(bvalid), .axi__bready(bready), .axi__bresp(bresp),
      .axi__arvalid(arvalid), .axi__arready(arready),
      .axi__rvalid(rvalid), .axi__rready(rready), .axi__rdata(rdata), .axi__rresp(rresp)
  );

  stable #(2) b (clk, checks, bvalid, bready, bresp);
  stable #(34) r (clk, checks, rvalid, rready, {rdata, rresp});

  reg aw_waited = 0, w_waited = 0, was_running = 0;
  reg [6:0] old_attributes;
  // Requests that were taken and not yet answered.
  reg [1:0] addresses = 0, words = 0, reads = 0;
  always @(posedge clk)
    if (checks) begin
      {aw_waited, w_waited} <= {awvalid && !awready, wvalid && !wready};
      {was_running, old_attributes} <= {running, attributes};
      addresses <= addresses + (awvalid && awready) - (bvalid && bready);
      words <= words + (wvalid && wready) - (bvalid && bready);
      reads <= reads + (arvalid && arready) - (rvalid && rready);
    end

  always @*
    if (checks) begin
      if (aw_waited) assume (awvalid);
      if (w_waited) assume (wvalid);
      // Exactly one answer to each request, in the next cycle, whatever BREADY and RREADY do.
      assert (addresses == bvalid && words == bvalid);
      assert (reads == rvalid);
      if (awready) assert (aw_waited && w_waited && !bvalid);
      // The engines' proofs assume this.
      if (was_running) assert (attributes == old_attributes);
    end else assume (!(aw_waited || w_waited || was_running || addresses || words || reads));
endmodule
