"""The SoC in LiteX: VexRiscv, a UART, the accelerator and the memory that they share.

LiteX changes the working directory and the logging of its process, so this is a program of its own.
It takes a `Design` as JSON, and writes `soc.v`, the firmware's headers and a board's `soc.lpf`.
"""

import json
import logging
import shutil
import sys
from pathlib import Path
from typing import Any

from litedram import modules
from litedram.init import get_sdram_phy_c_header
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import CRG
from litex.build.sim import SimPlatform
from litex.soc.integration import export
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import axi
from migen import ClockSignal, Instance, ResetSignal, Signal

from diastole.dsa import registers
from diastole.dsa.cost.devices import SOC_CLOCK_MHZ
from diastole.sim.soc import design as soc_design
from diastole.sim.soc.bridge import add_bridge, block_ram
from diastole.sim.soc.design import ON_CHIP, ORIGINS, Design

_CLOCK_HZ = SOC_CLOCK_MHZ * 1_000_000
_DRAM_CHIPS = {"sdram": (modules.MT48LC16M16, "1:1"), "ddr3": (modules.MT41K256M16, "1:2")}
_ADDRESS_SIGNALS = ("addr", "len", "size", "burst", "lock", "cache", "prot", "qos", "id")
_CORE = {
    "cpu_type": "vexriscv",
    "cpu_variant": "standard",
    "integrated_rom_size": soc_design.ROM_BYTES,
    "integrated_rom_init": [0],
    "uart_baudrate": soc_design.BAUD_RATE,
    "with_timer": False,
}


def _simulated(design: Design) -> Any:
    """The same SoC with a byte-wide UART, and LiteDRAM's model in place of the DRAM and its PHY."""
    widths = {"valid": 1, "ready": 1, "data": 8}
    serial = [
        Subsignal(f"{side}_{name}", Pins(width))
        for side in ("source", "sink")
        for name, width in widths.items()
    ]
    pins = [("clk", 0, Pins(1)), ("starved", 0, Pins(1)), ("serial", 0, *serial)]
    platform = SimPlatform("SIM", pins)
    soc = SoCCore(platform, _CLOCK_HZ, uart_name="sim", **_CORE, **_stack(design))
    soc.crg = CRG(platform.request("clk"))
    empty = soc.uart._rxempty
    soc.comb += platform.request("starved").eq(empty.we & empty.status)
    if design.memory != ON_CHIP:
        chip, rate = _DRAM_CHIPS[design.memory]
        module = chip(_CLOCK_HZ, rate)
        soc.sdrphy = SDRAMPHYModel(module, data_width=16, clk_freq=_CLOCK_HZ)
        soc.add_sdram("sdram", phy=soc.sdrphy, module=module, l2_cache_size=0)
    return soc


def _on_board(design: Design) -> Any:
    from litex_boards.targets import lambdaconcept_ecpix5, radiona_ulx3s

    target, device = {
        "ulx3s": (radiona_ulx3s, "LFE5U-85F"),
        "ecpix5": (lambdaconcept_ecpix5, "85F"),
    }[str(design.board)]
    options = {"sys_clk_freq": _CLOCK_HZ, "with_led_chaser": False, "l2_size": 0}
    return target.BaseSoC(device=device, **options, **_CORE, **_stack(design))


def _stack(design: Design) -> dict[str, int]:
    """A board's target adds its DRAM unless the main RAM is on chip, so the stack can be that."""
    if design.memory == ON_CHIP:
        return {"integrated_sram_size": 0, "integrated_main_ram_size": soc_design.STACK_BYTES}
    return {"integrated_sram_size": soc_design.STACK_BYTES}


def _add_accelerator(soc: Any, design: Design) -> None:
    master = axi.AXIInterface(data_width=8 * design.bus_bytes, address_width=design.address_bits)
    slave = axi.AXILiteInterface(data_width=32, address_width=32)
    region = SoCRegion(soc_design.REGISTERS_ORIGIN, 1 << registers.ADDRESS_BITS, cached=False)
    soc.bus.add_slave("accelerator", slave, region)
    soc.irq.add("accelerator")
    interrupt = Signal()
    soc.comb += soc.cpu.interrupt[soc.irq.locs["accelerator"]].eq(interrupt)
    soc.add_constant("ACCELERATOR_IRQ", soc.irq.locs["accelerator"])
    ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "o_irq": interrupt}
    master_signals = {"aw": _ADDRESS_SIGNALS, "w": ("data", "strb", "last"), "b": ("resp", "id")}
    master_signals |= {"ar": _ADDRESS_SIGNALS, "r": ("data", "resp", "last", "id")}
    slave_signals = {"aw": ("addr", "prot"), "w": ("data", "strb"), "b": ("resp",)}
    slave_signals |= {"ar": ("addr", "prot"), "r": ("data", "resp")}
    for side, bus, channels in (("m", master, master_signals), ("s", slave, slave_signals)):
        for channel, signals in channels.items():
            sends = (channel in ("b", "r")) == (side == "s")
            forward, backward = "oi" if sends else "io"
            ports[f"{backward}_{side}_axi_{channel}ready"] = getattr(bus, channel).ready
            for name in ("valid", *signals):
                signal = getattr(getattr(bus, channel), name)
                if side == "s" and name == "addr":
                    signal = signal[: registers.ADDRESS_BITS]
                ports[f"{forward}_{side}_axi_{channel}{name}"] = signal
    soc.specials += Instance(design.accelerator, name="accelerator", **ports)

    if design.memory == ON_CHIP:
        soc.buffers, read_port, write_port, bus = block_ram(design.ram_bytes, design.bus_bytes)
        decoded_bytes = 1 << (design.ram_bytes - 1).bit_length()
        soc.bus.add_slave("buffers", bus, SoCRegion(ORIGINS[ON_CHIP], decoded_bytes))
    else:
        read_port, write_port = (soc.sdram.crossbar.get_port(mode) for mode in ("read", "write"))
    add_bridge(soc, master, read_port, write_port)


def _write_headers(soc: Any, design: Design) -> None:
    stack = soc.bus.regions["main_ram" if design.memory == ON_CHIP else "sram"]
    headers = {
        "csr.h": export.get_csr_header(
            soc.csr_regions, soc.constants, soc.mem_regions["csr"].origin
        ),
        "soc.h": export.get_soc_header(soc.constants),
        "mem.h": export.get_mem_header(soc.mem_regions),
        "regions.ld": export.get_linker_regions({"rom": soc.bus.regions["rom"], "stack": stack}),
    }
    if design.memory != ON_CHIP:
        settings = soc.sdram.controller.settings
        headers["sdram_phy.h"] = get_sdram_phy_c_header(
            settings.phy, settings.timing, settings.geom
        )
    folder = Path("firmware", "generated")
    folder.mkdir(parents=True)
    for name, text in headers.items():
        (folder / name).write_text(text, encoding="utf-8")


def generate(design: Design) -> None:
    """Write the SoC into the working directory."""
    soc = _on_board(design) if design.board else _simulated(design)
    _add_accelerator(soc, design)
    soc.finalize()
    _write_headers(soc, design)
    platform = soc.platform
    if design.board:
        platform.build(soc, build_dir=".", build_name="soc", run=False)
        for script in (*Path().glob("*.ys"), *Path().glob("build_soc.*")):
            script.unlink()  # They name the paths of this computer.
    else:
        fragment = soc.get_fragment()
        platform.finalize(fragment)
        platform.get_verilog(fragment, name="soc", regular_comb=False).write("soc.v")
    shutil.copy(next(path for path, *_ in platform.sources if path.endswith("VexRiscv.v")), ".")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    generate(Design(**json.loads(sys.argv[1])))
