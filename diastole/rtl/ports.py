"""The interfaces between blocks, each as the side that asks sees it."""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, Signature

from diastole.dsa import coding, registers
from diastole.dsa.formats import PC_BITS, WORD_BITS, slot_words
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.isa import REGISTERS, Engine, Region
from diastole.dsa.system import BUFFERS

PAGE_BITS = registers.BASE_ALIGNMENT.bit_length() - 1
PROGRAM_BASE = len(Region)
"""The program's address follows those of the regions."""
BASE_BUFFERS = (*BUFFERS[1:], BUFFERS[0])
"""The buffer that each base is for."""
ATTRIBUTES = data.StructLayout({"cache": 4, "prot": 3})
PACE = data.StructLayout(
    {
        "beat_ticks": registers.BEAT_BITS,
        "latency_cycles": registers.LATENCY_BITS,
        "pause_cycles": registers.PAUSE_BITS,
    }
)


def issue(engine: Engine, hardware: Hardware) -> Signature:
    """Relocated instructions go to an engine, which pulses `done` for each, in order.

    With `early_start` all but the load engine also pulse `passes_on` for each, as `dsa.latency`
    says. The latest `Matrix` streams only once `may_stream` is high.
    """
    words = Out(WORD_BITS * slot_words(engine, hardware))
    members = {"valid": Out(1), "words": words, "ready": In(1), "done": In(1)}
    if hardware.early_start and engine is not Engine.LOAD:
        members["passes_on"] = In(1)
    if hardware.early_start and engine is Engine.MATRIX:
        members["may_stream"] = Out(1)
    return Signature(members)


def window_read(hardware: Hardware, size_bytes: int) -> Signature:
    """`data` follows `READ_CYCLES` later. Bytes outside `banks` are unspecified."""
    return Signature({**_request(hardware, hardware.banks), "data": In(8 * size_bytes)})


def window_write(hardware: Hardware, size_bytes: int) -> Signature:
    """Writes the bytes of `mask` that lie in `banks`."""
    payload = {"data": Out(8 * size_bytes), "mask": Out(size_bytes)}
    return Signature({**_request(hardware, hardware.banks), **payload})


def vector_read(hardware: Hardware) -> Signature:
    lanes = In(32).array(hardware.vector_lanes)
    return Signature({**_request(hardware, ACCUMULATOR_BANKS), "data": lanes})


def vector_write(hardware: Hardware) -> Signature:
    payload = {"data": Out(32 * hardware.vector_lanes), "mask": Out(hardware.vector_lanes)}
    return Signature({**_request(hardware, ACCUMULATOR_BANKS), **payload})


def row_update(hardware: Hardware) -> Signature:
    """Announces the array's sums for an accumulator row, `UPDATE_CYCLES` ahead of them."""
    return Signature({**_request(hardware, ACCUMULATOR_BANKS), "replace": Out(1)})


def _request(hardware: Hardware, banks: int) -> dict[str, wiring.Member]:
    return {"enable": Out(1), "address": Out(hardware.address_bits), "banks": Out(banks)}


def vector_port_bytes(hardware: Hardware) -> int:
    """The part of a window that the vector engine can use."""
    return min(hardware.window_bytes, 4 * hardware.vector_lanes)


def load_port_bytes(hardware: Hardware) -> int:
    """The most that one beat of a load can write."""
    return coding.group_bytes(hardware.bus_bytes) if hardware.weight_coding else hardware.bus_bytes


def claim_bits(hardware: Hardware) -> int:
    """What an instruction may own: the banks of both memories, and an ordered bus."""
    banks = hardware.banks + ACCUMULATOR_BANKS
    return banks + 1 if hardware.ordered_bus else banks


def register_write() -> Signature:
    """The word that a `SetRegister` has read goes to the dispatcher."""
    return Signature({"enable": Out(1), "target": Out(range(REGISTERS)), "value": Out(32)})


def sum_bits(terms: int) -> int:
    """The width of a sum of int8 products: the largest is 2**14 each."""
    return 15 + terms.bit_length()


def page_write(hardware: Hardware) -> Signature:
    """Beats go to the instruction buffer. `arrived` marks a page's last."""
    beats = hardware.instruction_kib * 1024 // hardware.bus_bytes
    return Signature(
        {
            "enable": Out(1),
            "beat": Out(range(beats)),
            "data": Out(8 * hardware.bus_bytes),
            "arrived": Out(1),
        }
    )


def bus_control(hardware: Hardware) -> Signature:
    """While `stop` is high no burst begins, and `quiet` says that none is under way."""
    paces = {"paces": Out(PACE.size).array(len(BASE_BUFFERS))} if hardware.paced_bursts else {}
    return Signature(
        {
            "bases": Out(hardware.axi_address_bits - PAGE_BITS).array(len(BASE_BUFFERS)),
            **paces,
            "attributes": Out(ATTRIBUTES),
            "stop": Out(1),
            "quiet": In(1),
            "error": In(1),
        }
    )


def _channel(name: str, flow: wiring.Flow, **widths: int) -> dict[str, wiring.Member]:
    members = {name + signal: flow(width) for signal, width in {**widths, "valid": 1}.items()}
    return {**members, name + "ready": flow.flip()(1)}


def _burst_channel(name: str, hardware: Hardware) -> dict[str, wiring.Member]:
    widths = {"id": 1, "addr": hardware.axi_address_bits, "len": 8, "size": 3, "burst": 2}
    return _channel(name, Out, **widths, lock=1, cache=4, prot=3, qos=4)


def axi_read(hardware: Hardware) -> Signature:
    beats = _channel("r", In, id=1, data=8 * hardware.bus_bytes, resp=2, last=1)
    return Signature(_burst_channel("ar", hardware) | beats)


def axi_write(hardware: Hardware) -> Signature:
    beats = _channel("w", Out, data=8 * hardware.bus_bytes, strb=hardware.bus_bytes, last=1)
    return Signature(_burst_channel("aw", hardware) | beats | _channel("b", In, id=1, resp=2))


def axi_lite() -> Signature:
    return Signature(
        _channel("aw", Out, addr=registers.ADDRESS_BITS, prot=3)
        | _channel("w", Out, data=32, strb=4)
        | _channel("b", In, resp=2)
        | _channel("ar", Out, addr=registers.ADDRESS_BITS, prot=3)
        | _channel("r", In, data=32, resp=2)
    )


def progress() -> Signature:
    """What the dispatcher tells the register block. Addresses count words."""
    return Signature(
        {
            "halted": Out(1),
            "illegal": Out(1),
            "fetch_stall": Out(1),
            "queue_stall": Out(1),
            "bank_stalls": Out(len(Engine)),
            "busy": Out(len(Engine)),
            "dispatch_at": Out(PC_BITS),
            "engine_at": Out(PC_BITS).array(len(Engine)),
        }
    )
