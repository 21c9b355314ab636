"""The little that layout and loop nests know of a machine."""

from dataclasses import dataclass

from diastole.dsa.hardware import Hardware


@dataclass(frozen=True)
class Datapath:
    """Machines with equal datapaths share their graphs and nests."""

    rows: int
    cols: int
    lanes: int
    int16_in_one_step: bool
    """Whether a window holds an int16 for each lane."""
    filter_mode: bool
    int4_weights: bool
    single_port_accumulator: bool
    pack: bool
    """Whether thin layers may fill rows, columns and lanes from neighbouring axes."""
    shuffles: bool
    """Whether words, the array and remainders may serve interleaved data. Old schedules say no."""

    @classmethod
    def of(cls, hardware: Hardware, pack: bool, shuffles: bool = True) -> "Datapath":
        return cls(
            rows=hardware.rows,
            cols=hardware.cols,
            lanes=hardware.vector_lanes,
            int16_in_one_step=hardware.window_bytes >= 2 * hardware.vector_lanes,
            filter_mode=hardware.filter_mode,
            int4_weights=hardware.int4_weights,
            single_port_accumulator=hardware.single_port_accumulator,
            pack=pack,
            shuffles=shuffles,
        )
