"""From the accelerator's AXI master to a memory, in Migen.

A memory offers a read port and a write port of LiteDRAM's native kind: a stream of commands, each
for one word, and the words in the same order. A burst is cut into *pieces*, as wide as the narrower
of the bus and a word, and each piece is one command, except that reads share a wide word. The
accelerator never lowers RREADY or BREADY.
"""

from typing import Any

from litedram.common import LiteDRAMNativePort
from litex.soc.interconnect import stream, wishbone
from migen import READ_FIRST, Array, Cat, If, Memory, Module, Mux, Replicate, Signal, log2_int

_BURSTS_WAITING = 8
_PIECES_UNDER_WAY = 16


def add_bridge(module: Any, axi: Any, read_port: Any, write_port: Any) -> None:
    """Serve `axi` from the two ports. Addresses wrap around at the memory's size."""
    piece_bytes = min(axi.data_width, read_port.data_width) // 8
    if read_port.data_width > axi.data_width:
        _add_narrow_reads(module, axi, read_port)
    else:
        _add_reads(module, axi, read_port)
    _add_writes(module, axi, write_port, piece_bytes)


def _add_pieces(module: Any, channel: Any, bus_bytes: int, piece_bytes: int) -> Any:
    """A stream of the pieces of each burst on an address channel, by their numbers in memory."""
    shift = log2_int(bus_bytes // piece_bytes)
    bursts = stream.SyncFIFO([("beat", 32), ("length", 8)], _BURSTS_WAITING)
    pieces = stream.Buffer([("number", 32)])
    count = Signal(8 + shift)
    module.submodules += bursts, pieces
    module.comb += [
        bursts.sink.valid.eq(channel.valid),
        bursts.sink.beat.eq(channel.addr[log2_int(bus_bytes) :]),
        bursts.sink.length.eq(channel.len),
        channel.ready.eq(bursts.sink.ready),
        pieces.sink.valid.eq(bursts.source.valid),
        pieces.sink.number.eq((bursts.source.beat << shift) + count),
        pieces.sink.last.eq(count == (bursts.source.length << shift) | ((1 << shift) - 1)),
        bursts.source.ready.eq(pieces.sink.ready & pieces.sink.last),
    ]
    module.sync += If(
        pieces.sink.valid & pieces.sink.ready, count.eq(Mux(pieces.sink.last, 0, count + 1))
    )
    return pieces.source


def _add_commands(
    module: Any, pieces: Any, port: Any, lanes: int, able: Any, payload: list[tuple[str, int]]
) -> Any:
    """Make each piece a command while `able`, and give the queue of those under way."""
    under_way = stream.SyncFIFO([("lane", max(1, log2_int(lanes))), *payload], _PIECES_UNDER_WAY)
    module.submodules += under_way
    module.comb += [
        port.cmd.valid.eq(pieces.valid & able & under_way.sink.ready),
        port.cmd.addr.eq(pieces.number >> log2_int(lanes)),
        pieces.ready.eq(port.cmd.valid & port.cmd.ready),
        under_way.sink.valid.eq(pieces.ready),
        under_way.sink.lane.eq(pieces.number & (lanes - 1)),
        under_way.sink.last.eq(pieces.last),
    ]
    return under_way


def _add_narrow_reads(module: Any, axi: Any, port: Any) -> None:
    """Beats that are narrower than a word share one command."""
    bits, lanes = axi.data_width, port.data_width // axi.data_width
    pieces = _add_pieces(module, axi.ar, bits // 8, bits // 8)
    under_way = stream.SyncFIFO([("lane", log2_int(lanes))], _PIECES_UNDER_WAY * lanes)
    words = stream.SyncFIFO([("data", port.data_width)], _PIECES_UNDER_WAY)
    oldest, lane, requested = under_way.source, pieces.number[: log2_int(lanes)], Signal()
    owed = Signal(max=_PIECES_UNDER_WAY + 1)  # Words that have been asked for and not used up.
    asks, uses_up = port.cmd.valid & port.cmd.ready, words.source.valid & words.source.ready
    parts = Array(words.source.data[n * bits : (n + 1) * bits] for n in range(lanes))
    has_room = pieces.valid & under_way.sink.ready
    module.submodules += under_way, words
    module.comb += [
        port.cmd.valid.eq(has_room & ~requested & (owed != _PIECES_UNDER_WAY)),
        port.cmd.addr.eq(pieces.number >> log2_int(lanes)),
        pieces.ready.eq(asks | (has_room & requested)),
        under_way.sink.valid.eq(pieces.ready),
        under_way.sink.lane.eq(lane),
        under_way.sink.last.eq(pieces.last),
        port.rdata.connect(words.sink),
        oldest.ready.eq(words.source.valid),
        words.source.ready.eq(oldest.valid & (oldest.last | (oldest.lane == lanes - 1))),
    ]
    module.sync += [
        If(pieces.ready, requested.eq(~pieces.last & (lane != lanes - 1))),
        owed.eq(owed + asks - uses_up),
        axi.r.valid.eq(oldest.valid & words.source.valid),
        axi.r.data.eq(parts[oldest.lane]),
        axi.r.last.eq(oldest.last),
    ]


def _add_reads(module: Any, axi: Any, port: Any) -> None:
    pieces = _add_pieces(module, axi.ar, axi.data_width // 8, port.data_width // 8)
    under_way = _add_commands(module, pieces, port, 1, 1, []).source
    beats = stream.Converter(port.data_width, axi.data_width)
    module.submodules += beats
    module.comb += [
        port.rdata.ready.eq(1),
        under_way.ready.eq(port.rdata.valid),
        beats.sink.valid.eq(port.rdata.valid),
        beats.sink.data.eq(port.rdata.data),
        beats.sink.last.eq(under_way.last),
        beats.source.ready.eq(1),
    ]
    module.sync += [
        axi.r.valid.eq(beats.source.valid),
        axi.r.data.eq(beats.source.data),
        axi.r.last.eq(beats.source.last),
    ]


def _add_writes(module: Any, axi: Any, port: Any, piece_bytes: int) -> None:
    bus_bytes, lanes = axi.data_width // 8, port.data_width // 8 // piece_bytes
    pieces = _add_pieces(module, axi.aw, bus_bytes, piece_bytes)
    # Each byte travels with its strobe, as nine bits.
    beats = stream.SyncFIFO([("data", 9 * bus_bytes)], _BURSTS_WAITING, buffered=True)
    parts = stream.Converter(9 * bus_bytes, 9 * piece_bytes)
    payload = [("data", 9 * piece_bytes)]
    under_way = _add_commands(module, pieces, port, lanes, parts.source.valid, payload)
    oldest = under_way.source
    data = Cat(*(oldest.data[9 * byte : 9 * byte + 8] for byte in range(piece_bytes)))
    strobes = Cat(*(oldest.data[9 * byte + 8] for byte in range(piece_bytes)))
    module.submodules += beats, parts
    module.comb += [
        beats.sink.valid.eq(axi.w.valid),
        beats.sink.data.eq(
            Cat(*(Cat(axi.w.data[8 * n : 8 * n + 8], axi.w.strb[n]) for n in range(bus_bytes)))
        ),
        axi.w.ready.eq(beats.sink.ready),
        beats.source.connect(parts.sink),
        parts.source.ready.eq(pieces.ready),
        under_way.sink.data.eq(parts.source.data),
        port.cmd.we.eq(1),
        port.wdata.valid.eq(oldest.valid),
        port.wdata.data.eq(Replicate(data, lanes)),
        port.wdata.we.eq(Cat(*(Mux(oldest.lane == n, strobes, 0) for n in range(lanes)))),
        oldest.ready.eq(port.wdata.ready),
    ]
    # The memory has taken the last word, so any later read sees it.
    module.sync += axi.b.valid.eq(oldest.valid & oldest.ready & oldest.last)


def block_ram(size_bytes: int, word_bytes: int) -> tuple[Any, Any, Any, Any]:
    """An on-chip RAM: its module, its two native ports, and a Wishbone port that goes first."""
    module, bits, words = Module(), 8 * word_bytes, size_bytes // word_bytes
    memory = Memory(bits, words, init=[0], name="buffers")
    reader = memory.get_port(mode=READ_FIRST)
    writer = memory.get_port(write_capable=True, we_granularity=8, mode=READ_FIRST)
    read_port, write_port = (LiteDRAMNativePort(mode, 32, bits) for mode in ("read", "write"))
    bus = wishbone.Interface(data_width=32, address_width=32, addressing="word")
    lanes = word_bytes // 4
    word, lane = bus.adr >> log2_int(lanes), bus.adr & (lanes - 1)
    asks, answers = bus.cyc & bus.stb & ~bus.ack, bus.ack & bus.we
    selected = Cat(*(Mux(lane == n, bus.sel, 0) for n in range(lanes)))
    module.specials += memory, reader, writer
    module.comb += [
        read_port.cmd.ready.eq(~asks),
        write_port.cmd.ready.eq(~asks),
        reader.adr.eq(Mux(asks, word, read_port.cmd.addr)),
        read_port.rdata.data.eq(reader.dat_r),
        bus.dat_r.eq(Array(reader.dat_r[32 * n : 32 * n + 32] for n in range(lanes))[lane]),
        writer.dat_w.eq(Mux(answers, Replicate(bus.dat_w, lanes), write_port.wdata.data)),
        If(answers, writer.we.eq(selected)),
        If(write_port.wdata.ready, writer.we.eq(write_port.wdata.we)),
    ]
    module.sync += [
        bus.ack.eq(asks),
        writer.adr.eq(Mux(asks, word, write_port.cmd.addr)),
        read_port.rdata.valid.eq(read_port.cmd.valid & ~asks),
        write_port.wdata.ready.eq(write_port.cmd.valid & ~asks),
    ]
    return module, read_port, write_port, bus
