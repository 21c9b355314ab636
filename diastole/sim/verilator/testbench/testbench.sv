// The accelerator with its clock, memory and AXI monitor. cocotb only writes registers and waits,
// because waking Python at every edge would cost more than simulating the accelerator.
// With +external, cocotb drives the clock and plays the memory too; the monitor stays on.
module testbench #(
    parameter int BUS_BYTES = 16,
    parameter int ADDRESS_BITS = 32
);
  /*verilator public_flat_rd_on*/
  logic irq;
  logic violated = 0;
  // Counted here as well as in the accelerator, from the start command to the interrupt.
  logic [63:0] cycles = 0;
  logic running = 0;

  logic m_axi_awid, m_axi_awlock, m_axi_awvalid, m_axi_arid, m_axi_arlock, m_axi_arvalid;
  logic [ADDRESS_BITS-1:0] m_axi_awaddr, m_axi_araddr;
  logic [7:0] m_axi_awlen, m_axi_arlen;
  logic [3:0] m_axi_awcache, m_axi_awqos, m_axi_arcache, m_axi_arqos;
  logic [2:0] m_axi_awsize, m_axi_awprot, m_axi_arsize, m_axi_arprot;
  logic [1:0] m_axi_awburst, m_axi_arburst;
  logic [8*BUS_BYTES-1:0] m_axi_wdata;
  logic [BUS_BYTES-1:0] m_axi_wstrb;
  logic m_axi_wlast, m_axi_wvalid, m_axi_bready, m_axi_rready;
  logic s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid;
  logic [1:0] s_axi_bresp, s_axi_rresp;
  logic [31:0] s_axi_rdata;

  /*verilator public_flat_rw_on*/
  logic clk = 0, rst = 1;
  logic m_axi_awready = 0, m_axi_wready = 0, m_axi_arready = 0;
  logic m_axi_bid = 0, m_axi_bvalid = 0, m_axi_rid = 0, m_axi_rlast = 0, m_axi_rvalid = 0;
  logic [1:0] m_axi_bresp = 0, m_axi_rresp = 0;
  logic [8*BUS_BYTES-1:0] m_axi_rdata = 0;
  logic s_axi_awvalid = 0, s_axi_wvalid = 0, s_axi_bready = 1, s_axi_arvalid = 0, s_axi_rready = 1;
  logic [7:0] s_axi_awaddr = 0, s_axi_araddr = 0;
  logic [2:0] s_axi_awprot = 0, s_axi_arprot = 0;
  logic [3:0] s_axi_wstrb = '1;
  logic [31:0] s_axi_wdata = 0;
  /*verilator public_off*/

  diastole_top accelerator (.*);

  import "DPI-C" function void diastole_reset();
  import "DPI-C" function bit diastole_observe(
    bit irq,
    bit arvalid, arready, longint unsigned araddr, int unsigned arlen, arsize, arburst, arkind,
    bit awvalid, awready, longint unsigned awaddr, int unsigned awlen, awsize, awburst, awkind,
    bit wvalid, wready, wlast, bit [127:0] wstrb, bit [8*BUS_BYTES-1:0] wdata,
    bit rvalid, rready, rlast, bvalid, bready
  );
  import "DPI-C" function void diastole_respond(
    output bit arready, awready, wready, rvalid, rlast,
    output int unsigned rresp, output bit [8*BUS_BYTES-1:0] rdata,
    output bit bvalid, output int unsigned bresp
  );

  bit external;
  initial begin
    external = $test$plusargs("external");
    if (!external) forever #5 clk = !clk;
  end

  always @(posedge clk) begin
    bit arready, awready, wready, rvalid, rlast, bvalid;
    bit [8*BUS_BYTES-1:0] rdata;
    int unsigned rresp, bresp;
    if (rst) begin
      diastole_reset();
      if (!external) {m_axi_arready, m_axi_awready, m_axi_wready, m_axi_rvalid, m_axi_bvalid} <= 0;
    end else begin
      violated <= diastole_observe(
          irq,
          m_axi_arvalid, m_axi_arready, 64'(m_axi_araddr),
          32'(m_axi_arlen), 32'(m_axi_arsize), 32'(m_axi_arburst), 32'({m_axi_arprot, m_axi_arcache}),
          m_axi_awvalid, m_axi_awready, 64'(m_axi_awaddr),
          32'(m_axi_awlen), 32'(m_axi_awsize), 32'(m_axi_awburst), 32'({m_axi_awprot, m_axi_awcache}),
          m_axi_wvalid, m_axi_wready, m_axi_wlast, 128'(m_axi_wstrb), m_axi_wdata,
          m_axi_rvalid, m_axi_rready, m_axi_rlast, m_axi_bvalid, m_axi_bready
      );
      if (!external) begin
        diastole_respond(arready, awready, wready, rvalid, rlast, rresp, rdata, bvalid, bresp);
        {m_axi_arready, m_axi_awready, m_axi_wready} <= {arready, awready, wready};
        {m_axi_rvalid, m_axi_rlast, m_axi_rresp, m_axi_rdata} <= {rvalid, rlast, rresp[1:0], rdata};
        {m_axi_bvalid, m_axi_bresp} <= {bvalid, bresp[1:0]};
      end
    end
  end

  wire start = s_axi_wvalid && s_axi_wready && s_axi_awaddr == 0 && s_axi_wdata[0];
  always @(posedge clk)
    if (rst) running <= 0;
    else if (start && !running) {running, cycles} <= {1'b1, 64'd0};
    else if (irq) running <= 0;
    else if (running) cycles <= cycles + 1;
endmodule
