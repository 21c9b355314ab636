"""A cocotb bench whose memory and host are cocotbext-axi's, with random pauses on every channel."""

import logging
from random import Random

import cocotb
from cocotb.clock import Clock
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from diastole.sim.verilator.bench import PERIOD_NS, Host


def pauses(seed):
    random = Random(seed)
    while True:
        yield from [False] * random.randint(1, 8) + [True] * random.choice((1, 1, 2, 3, 9))


class ThirdPartyHost(Host):
    def __init__(self, dut):
        super().__init__(dut)
        self.ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=1 << 32)
        self.master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), dut.clk, dut.rst)
        for number, port in enumerate((self.ram, self.master)):
            reads, writes = port.read_if, port.write_if
            channels = (reads.ar_channel, reads.r_channel)
            channels += (writes.aw_channel, writes.w_channel, writes.b_channel)
            for seed, channel in enumerate(channels, 10 * number):
                channel.set_pause_generator(pauses(seed))

    async def write(self, offset, value):
        await self.master.write_dword(offset, value)

    async def read(self, offset):
        return await self.master.read_dword(offset)

    def place(self, buffer, contents):
        super().place(buffer, contents)  # The monitor still needs to know the buffers.
        self.ram.write(buffer["base"], contents)

    def contents(self, buffer):
        return bytes(self.ram.read(buffer["base"], buffer["size_bytes"]))


@cocotb.test()
async def run_jobs(dut):
    logging.disable(logging.INFO)
    Clock(dut.clk, PERIOD_NS, "ns").start(start_high=False)
    await ThirdPartyHost(dut).run_jobs()
