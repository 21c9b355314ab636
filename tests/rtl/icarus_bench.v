// Runs one program from image.hex through the ports alone, and fails on an X on a control signal.
// The bus is 4 bytes wide. Buffer n starts at n * 64 KiB: program, constants, workspace, inputs, outputs.
module bench;
  reg clk = 0, rst = 1;
  always #5 clk = !clk;

  reg [31:0] memory [0:5 * 16384 - 1];
  reg [31:0] read_at, write_at, lite_address = 0, lite_data = 0;
  reg [8:0] beats_left = 0;
  reg writing = 0, bvalid = 0, lite_awvalid = 0, lite_wvalid = 0;
  wire [31:0] araddr, awaddr, wdata;
  wire [7:0] arlen;
  wire [3:0] wstrb;
  wire arvalid, awvalid, wvalid, wlast, rready, bready, irq;
  wire lite_awready, lite_wready, lite_bvalid, lite_rvalid;

  diastole_top top (
    .clk(clk), .rst(rst), .irq(irq),
    .m_axi_arvalid(arvalid), .m_axi_arready(beats_left == 0), .m_axi_araddr(araddr),
    .m_axi_arlen(arlen), .m_axi_rvalid(beats_left != 0), .m_axi_rready(rready),
    .m_axi_rdata(memory[read_at / 4]), .m_axi_rlast(beats_left == 1), .m_axi_rresp(2'b0),
    .m_axi_rid(1'b0), .m_axi_awvalid(awvalid), .m_axi_awready(!writing && !bvalid),
    .m_axi_awaddr(awaddr), .m_axi_wvalid(wvalid), .m_axi_wready(writing), .m_axi_wdata(wdata),
    .m_axi_wstrb(wstrb), .m_axi_wlast(wlast), .m_axi_bvalid(bvalid), .m_axi_bready(bready),
    .m_axi_bresp(2'b0), .m_axi_bid(1'b0),
    .s_axi_awvalid(lite_awvalid), .s_axi_awready(lite_awready), .s_axi_awaddr(lite_address),
    .s_axi_wvalid(lite_wvalid), .s_axi_wready(lite_wready), .s_axi_wdata(lite_data),
    .s_axi_wstrb(4'hf), .s_axi_bvalid(lite_bvalid), .s_axi_bready(1'b1),
    .s_axi_arvalid(1'b0), .s_axi_araddr(lite_address), .s_axi_rvalid(lite_rvalid),
    .s_axi_rready(1'b1)
  );

  integer part;
  always @(posedge clk) if (!rst) begin
    if (^{arvalid, awvalid, wvalid, rready, bready, irq, lite_awready, lite_wready, lite_bvalid,
          lite_rvalid} === 1'bx) begin
      $display("FAIL: a control signal is X at %0t", $time);
      $finish;
    end
    if (beats_left == 0 && arvalid) {read_at, beats_left} <= {araddr, arlen + 9'd1};
    if (beats_left != 0 && rready) {read_at, beats_left} <= {read_at + 32'd4, beats_left - 9'd1};
    if (!writing && !bvalid && awvalid) {write_at, writing} <= {awaddr, 1'b1};
    if (writing && wvalid) begin
      for (part = 0; part < 4; part = part + 1)
        if (wstrb[part]) memory[write_at / 4][8 * part +: 8] <= wdata[8 * part +: 8];
      {write_at, writing, bvalid} <= {write_at + 32'd4, !wlast, wlast};
    end
    if (bvalid && bready) bvalid <= 0;
    if (lite_awvalid && lite_awready) lite_awvalid <= 0;
    if (lite_wvalid && lite_wready) lite_wvalid <= 0;
  end

  task set(input [31:0] address, input [31:0] value);
    begin
      @(negedge clk) {lite_address, lite_data, lite_awvalid, lite_wvalid} = {address, value, 2'b11};
      @(posedge lite_bvalid) @(posedge clk);
    end
  endtask

  integer buffer;
  initial begin
    $readmemh("image.hex", memory);
    @(negedge clk) @(negedge clk) rst = 0;
    for (buffer = 0; buffer < 5; buffer = buffer + 1) set(12 + 4 * buffer, buffer << 16);
    set(0, 1);
    @(posedge irq) $writememh("outputs.hex", memory, 4 * 16384);
    $display("PASS");
    $finish;
  end

  initial #1000000 begin
    $display("FAIL: no interrupt");
    $finish;
  end
endmodule
