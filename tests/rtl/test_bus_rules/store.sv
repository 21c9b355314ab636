// The write channels, for any instructions, any slave and any moment to stop.
module rules (input clk, awready, wready, bvalid, stop);
  localparam BEAT = 9 * `BUS_BYTES, ROW = BEAT + 43;
  reg checks = 0;
  always @(posedge clk) checks <= 1;
  (* anyconst *) reg [6:0] attributes;
  wire awvalid, wvalid, wlast, bready, quiet, awid, awlock;
  wire [31:0] awaddr;
  wire [7:0] awlen;
  wire [3:0] awcache, awqos;
  wire [2:0] awsize, awprot;
  wire [1:0] awburst;
  wire [8*`BUS_BYTES-1:0] wdata;
  wire [`BUS_BYTES-1:0] wstrb;

  block dut (
      .clk, .rst(!checks), .control__stop(stop), .control__quiet(quiet),
      .control__attributes(attributes), .axi__awvalid(awvalid), .axi__awready(awready),
      .axi__awaddr(awaddr), .axi__awlen(awlen), .axi__awsize(awsize), .axi__awburst(awburst),
      .axi__awid(awid), .axi__awlock(awlock), .axi__awcache(awcache), .axi__awprot(awprot),
      .axi__awqos(awqos), .axi__wvalid(wvalid), .axi__wready(wready), .axi__wdata(wdata),
      .axi__wstrb(wstrb), .axi__wlast(wlast), .axi__bvalid(bvalid), .axi__bready(bready)
  );

  // Whether a burst has had its first beat offered and not its last taken.
  reg open = 0;
  always @(posedge clk) open <= checks && (open || wvalid) && !(wvalid && wready && wlast);

`ifdef BOUNDED
  // These need the history of the loops behind the queue, which induction does not have.
  reg [7:0] left;
  wire [7:0] beats_after = open ? left : awlen;
  always @(posedge clk) left <= beats_after - (wvalid && wready);
  reg [4:0] addresses = 0, bursts = 0;
  always @(posedge clk)
    if (checks) begin
      addresses <= addresses + (awvalid && awready) - bvalid;
      bursts <= bursts + (wvalid && wready && wlast) - bvalid;
    end
  always @*
    if (checks) begin
      if (bvalid) assume (addresses && bursts);
      if (wvalid) assert (wlast == (beats_after == 0));
      // The engine is reset once it is stopped and quiet, which must not cut a write short.
      if (stop && quiet) assert (!awvalid && !wvalid && !open && !addresses && !bursts);
    end
`else
  stable #(58) aw (
      clk, checks, awvalid, awready,
      {awaddr, awlen, awsize, awburst, awid, awlock, awcache, awprot, awqos}
  );
  stable #(BEAT + 1) w (clk, checks, wvalid, wready, {wdata, wstrb, wlast});
  legal_burst offered (checks && awvalid, awaddr, awlen);

  `INSIDE [2:0] \dut.beats.produce , \dut.beats.consume ;
  `INSIDE [3:0] \dut.beats.level ;
  `INSIDE [ROW-1:0] \dut.beats.storage[0] , \dut.beats.storage[1] , \dut.beats.storage[2] ,
      \dut.beats.storage[3] , \dut.beats.storage[4] , \dut.beats.storage[5] ,
      \dut.beats.storage[6] , \dut.beats.storage[7] ;
  `INSIDE \dut.in_burst , \dut.address_waits , \dut.crowded ;
  burst_queue #(ROW, BEAT) queue (
      checks, \dut.beats.produce , \dut.beats.consume , \dut.beats.level ,
      {\dut.beats.storage[7] , \dut.beats.storage[6] , \dut.beats.storage[5] ,
       \dut.beats.storage[4] , \dut.beats.storage[3] , \dut.beats.storage[2] ,
       \dut.beats.storage[1] , \dut.beats.storage[0] }
  );

  wire has_beat = \dut.beats.level != 0;
  always @*
    if (checks) begin
      assert (awburst == 1 && 1 << awsize == `BUS_BYTES);
      assert (bready);
      assert (open == \dut.in_burst );
      // Neither channel waits for a ready of the same burst: the address comes with the first
      // beat, and each later beat comes as soon as it has been read from the scratchpad.
      if (wvalid && !open) assert (awvalid);
      if (open && has_beat) assert (wvalid);
      if (has_beat && !\dut.address_waits && !\dut.crowded && !stop) assert (wvalid);
    end
`endif
endmodule
