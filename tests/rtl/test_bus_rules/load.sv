// The read address channel, for any instructions, any slave and any moment to stop.
module rules (input clk, arready, stop);
  reg checks = 0;
  always @(posedge clk) checks <= 1;
  (* anyconst *) reg [6:0] attributes;
  wire arvalid, rready, quiet, arid, arlock;
  wire [31:0] araddr;
  wire [7:0] arlen;
  wire [3:0] arcache, arqos;
  wire [2:0] arsize, arprot;
  wire [1:0] arburst;

  block dut (
      .clk, .rst(!checks), .control__stop(stop), .control__quiet(quiet),
      .control__attributes(attributes), .axi__arvalid(arvalid), .axi__arready(arready),
      .axi__araddr(araddr), .axi__arlen(arlen), .axi__arsize(arsize), .axi__arburst(arburst),
      .axi__arid(arid), .axi__arlock(arlock), .axi__arcache(arcache), .axi__arprot(arprot),
      .axi__arqos(arqos), .axi__rready(rready)
  );

  stable #(58) ar (
      clk, checks, arvalid, arready,
      {araddr, arlen, arsize, arburst, arid, arlock, arcache, arprot, arqos}
  );
  legal_burst offered (checks && arvalid, araddr, arlen);
  always @*
    if (checks) begin
      assert (arburst == 1 && 1 << arsize == `BUS_BYTES);
      assert (rready);
      // The engine is reset once it is stopped and quiet, which must not withdraw a request.
      if (stop && quiet) assert (!arvalid);
    end

  `INSIDE [2:0] \dut.bursts.produce , \dut.bursts.consume ;
  `INSIDE [3:0] \dut.bursts.level ;
  `INSIDE [41:0] \dut.bursts.storage[0] , \dut.bursts.storage[1] , \dut.bursts.storage[2] ,
      \dut.bursts.storage[3] , \dut.bursts.storage[4] , \dut.bursts.storage[5] ,
      \dut.bursts.storage[6] , \dut.bursts.storage[7] ;
  burst_queue #(42, 0) queue (
      checks, \dut.bursts.produce , \dut.bursts.consume , \dut.bursts.level ,
      {\dut.bursts.storage[7] , \dut.bursts.storage[6] , \dut.bursts.storage[5] ,
       \dut.bursts.storage[4] , \dut.bursts.storage[3] , \dut.bursts.storage[2] ,
       \dut.bursts.storage[1] , \dut.bursts.storage[0] }
  );

  // A burst at the head of the queue is offered whatever ARREADY does, unless the run stops or
  // 32,768 bursts are unanswered.
  `INSIDE [41:0] \dut.bursts.r_data ;
  `INSIDE [15:0] \dut.outstanding ;
  wire burst_is_next = \dut.bursts.level != 0 && \dut.bursts.r_data [0];
  always @* if (checks && burst_is_next && !stop && !\dut.outstanding [15]) assert (arvalid);
endmodule
