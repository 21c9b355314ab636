"""The cocotb test that plays the host, inside the simulator's process.

It runs the jobs that `harness` left in the working folder, and reports on standard output.
"""

import ctypes
import gc
import json
import random
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import FallingEdge, First, ReadOnly, RisingEdge, Timer

from diastole.sim.verilator.protocol import JOBS_FILE, REPORT_PREFIX, Buffer, Order, Report

PERIOD_NS = 10
_RESET_CYCLES = 1
_HANDSHAKE_CYCLES = 100
_PROGRESS_CYCLES = 20_000


class Host:
    """Drives the register port, and gives buffers to the memory in `testbench/memory.h`.

    Signals change at falling clock edges and are sampled just after, so nothing races the RTL.
    """

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.bridge = ctypes.CDLL(None)
        self.bridge.diastole_violation.restype = ctypes.c_char_p
        self.bridge.diastole_follow_parent()
        self._contents: dict[int, ctypes.Array[ctypes.c_char]] = {}
        self._buffers: list[Buffer] = []

    async def run_jobs(self) -> None:
        """Reset once, then run every job until one leaves the accelerator stuck."""
        gc.freeze()  # Collecting the imported modules on the way out takes as long as a short job.
        await self.reset()
        for number, order in enumerate(json.loads(Path(JOBS_FILE).read_text())):
            report = await self._run(number, order)
            _tell(report)
            if report["hung"] or report["violation"]:
                break

    async def reset(self) -> None:
        self.dut.rst.value = 1
        for _ in range(_RESET_CYCLES):
            await RisingEdge(self.dut.clk)
        await FallingEdge(self.dut.clk)
        self.dut.rst.value = 0

    async def write(self, offset: int, value: int) -> None:
        dut = self.dut
        await FallingEdge(dut.clk)
        dut.s_axi_awaddr.value, dut.s_axi_wdata.value = offset, value
        dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = 1
        await self._handshake(dut.s_axi_wready, dut.s_axi_wdata)
        dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = 0
        await self._handshake(dut.s_axi_bvalid, dut.s_axi_bresp)

    async def read(self, offset: int) -> int:
        dut = self.dut
        await FallingEdge(dut.clk)
        dut.s_axi_araddr.value, dut.s_axi_arvalid.value = offset, 1
        await self._handshake(dut.s_axi_arready, dut.s_axi_araddr)
        dut.s_axi_arvalid.value = 0
        return await self._handshake(dut.s_axi_rvalid, dut.s_axi_rdata)

    def place(self, buffer: Buffer, contents: bytes) -> None:
        """Put `contents` in external memory."""
        data = self._contents[buffer["base"]] = ctypes.create_string_buffer(contents, len(contents))
        base, size_bytes = ctypes.c_uint64(buffer["base"]), ctypes.c_uint64(len(contents))
        properties = buffer["writable"], buffer["faulty"], buffer["memory"]
        self.bridge.diastole_map(base, size_bytes, data, *properties)

    def contents(self, buffer: Buffer) -> bytes:
        """What external memory holds now."""
        return self._contents[buffer["base"]].raw

    async def _handshake(self, flag: Any, payload: Any) -> int:
        """`payload` in the first cycle in which `flag` is high. Returns after that cycle's edge."""
        for _ in range(_HANDSHAKE_CYCLES):
            await ReadOnly()
            done, value = bool(flag.value), int(payload.value)
            await FallingEdge(self.dut.clk)
            if done:
                return value
        raise TimeoutError(f"{flag._name} stayed low for {_HANDSHAKE_CYCLES} cycles.")

    def _lay_out(self, number: int, order: Order) -> None:
        """Set up the memory of one order, with its buffers."""
        garbage, contents = random.Random(number), []
        for index, buffer in enumerate(order["buffers"]):
            name, size_bytes = buffer["file"], buffer["size_bytes"]
            if buffer["kept"]:
                data = self.contents(self._buffers[index])
            else:
                data = Path(name).read_bytes() if name else garbage.randbytes(size_bytes)
            contents.append(data.ljust(size_bytes, b"\0"))
        stalls, fields = order["stalls"], [each for memory in order["memories"] for each in memory]
        self.bridge.diastole_configure(
            *(order["bus_bytes"], order["max_burst_beats"], order["attributes"]),
            *((ctypes.c_int64 * len(fields))(*fields), len(order["memories"])),
            *(stalls is not None, ctypes.c_uint64((stalls or 0) % (1 << 64))),
        )
        self._contents.clear()
        self._buffers = order["buffers"]
        for buffer, data in zip(self._buffers, contents, strict=True):
            self.place(buffer, data)

    async def _run(self, number: int, order: Order) -> Report:
        self._lay_out(number, order)
        for offset, value in order["settings"]:
            await self.write(offset, value)
        if activity_file := order["activity_file"]:
            self.bridge.diastole_begin_activity(activity_file.encode())
        await self.write(*order["start"])

        if order["reset_after"] is not None:
            await self._wait(number, order["reset_after"])
            await FallingEdge(self.dut.clk)
            await self.reset()
            ended = True
        else:
            if order["abort_after"] is not None and not await self._wait(
                number, order["abort_after"]
            ):
                await self.write(*order["abort"])
            ended = await self._wait(number, order["watchdog_cycles"])

        if activity_file:
            self.bridge.diastole_end_activity()
        Path(order["outputs_file"]).write_bytes(self.contents(order["buffers"][-1]))
        values = {name: await self.read(offset) for name, offset in order["readable"].items()}
        return Report(
            job=number,
            cycles=int(self.dut.cycles.value),
            hung=not ended,
            violation=self.bridge.diastole_violation().decode(),
            registers=values,
        )

    async def _wait(self, number: int, most_cycles: int) -> bool:
        """Whether the interrupt or a violation comes within `most_cycles`."""
        dut = self.dut
        for waited in range(0, most_cycles, _PROGRESS_CYCLES):
            if dut.irq.value or dut.violated.value:
                break
            if waited:
                _tell({"job": number, "progress": waited})
            timer = Timer(min(_PROGRESS_CYCLES, most_cycles - waited) * PERIOD_NS, "ns")
            await First(RisingEdge(dut.irq), RisingEdge(dut.violated), timer)
        return bool(dut.irq.value or dut.violated.value)


def _tell(message: object) -> None:
    print(f"\n{REPORT_PREFIX}{json.dumps(message)}", flush=True)


@cocotb.test()
async def run_jobs(dut: Any) -> None:
    """Run the harness's jobs against the stated memory."""
    await Host(dut).run_jobs()
