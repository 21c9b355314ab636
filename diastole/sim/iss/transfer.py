"""Loads and stores, and the races between them that sequential execution would hide."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diastole.dsa import coding, isa
from diastole.dsa.fixed import Values, wrap
from diastole.dsa.legality import ProgramError
from diastole.sim.iss.chip import Bytes, Chip, Operand, garbage, scatter, windows
from diastole.sim.iss.nest import boxes

_BOX_BYTES = 1 << 22


@dataclass(frozen=True)
class Race:
    """Bytes that a load may see either before or after a store."""

    load_serial: int
    """How many loads had begun with this one."""
    load_index: int
    store_index: int
    region: isa.Region
    offsets: Values
    store_is_first: bool


class ExternalMemory:
    """The four regions. Transfers are numbered from 1, loads and stores each on their own.

    Bytes of the races in `scrambled` reach the scratchpad as garbage, which shows whether the
    program's results depend on them. `from_data` are the run-time registers.
    """

    def __init__(
        self,
        regions: Sequence[Bytes],
        random: np.random.Generator,
        scrambled: Sequence[Race],
        from_data: Collection[int],
    ) -> None:
        self.regions, self._from_data = regions, from_data
        self.races: list[Race] = []
        self.load_indices = [-1]
        self._store_indices = [-1]
        self._stores_fenced = 0
        self._random = random
        self._scrambled: dict[int, list[Values]] = {}
        for race in scrambled:
            self._scrambled.setdefault(race.load_serial, []).append(race.offsets)
        writable = (isa.Region.WORKSPACE, isa.Region.OUTPUTS)
        self._last_load = {each: np.zeros(len(regions[each]), np.int32) for each in writable}
        self._last_store = {each: np.zeros(len(regions[each]), np.int32) for each in writable}

    @property
    def loads(self) -> int:
        """How many loads have run."""
        return len(self.load_indices) - 1

    def load(self, chip: Chip, load: isa.Load, operands: Mapping[str, Operand], index: int) -> None:
        """Execute `load`, which is instruction `index`."""
        self.load_indices.append(index)
        if load.fence:
            self._stores_fenced = len(self._store_indices) - 1
        memory, place = self.regions[load.region], operands["place"]
        for starts, targets in _runs(chip, load, place):
            if load.coded:
                scatter(
                    chip.scratchpad, targets, self._expand(load, starts, chip.hardware.bus_bytes)
                )
                continue
            whole = starts.min() >= 0 and starts.max() + load.run_bytes <= load.limit
            if whole and load.region not in self._last_load:
                scatter(chip.scratchpad, targets, windows(memory, np.uint8, load.run_bytes)[starts])
                continue
            offsets = starts[:, None] + np.arange(load.run_bytes)
            data = memory.take(offsets, mode="clip")
            inside = (offsets >= 0) & (offsets < load.limit)
            known = inside
            if self.loads in self._scrambled:
                known = inside & ~np.isin(offsets, np.concatenate(self._scrambled[self.loads]))
            if not known.all():
                data[~inside] = garbage(self._random, int((~inside).sum()))
                data[inside & ~known] ^= 0xA5
            scatter(chip.scratchpad, targets, data)
            if load.region in self._last_load:
                self._note_load(isa.Region(load.region), offsets[inside])

    def store(
        self, chip: Chip, store: isa.Store, operands: Mapping[str, Operand], index: int, ended: int
    ) -> None:
        """Execute `store`, which cannot start before the first `ended` loads are over."""
        self._store_indices.append(index)
        region = isa.Region(store.region)
        for starts, sources in _runs(chip, store, operands["place"]):
            low, high = starts.min(), starts.max() + store.run_bytes
            outside = low < 0 or high > store.limit
            if outside and store.register not in self._from_data:
                raise ProgramError(
                    f"it writes bytes {low} to {high - 1} of {region.name}, "
                    f"outside its limit of {store.limit}"
                )
            data = windows(chip.scratchpad, np.uint8, store.run_bytes)[sources]
            offsets = (starts[:, None] + np.arange(store.run_bytes)).reshape(-1)
            if outside:
                bus_bytes = chip.hardware.bus_bytes
                kept = (offsets >= 0) & (offsets // bus_bytes * bus_bytes < store.limit)
                offsets = offsets[kept]
                self.regions[region][offsets] = data.reshape(-1)[kept]
            else:
                scatter(self.regions[region], starts, data)
            self._last_store[region][offsets] = len(self._store_indices) - 1
            readers = self._last_load[region][offsets]
            for serial in np.unique(readers[readers > ended]).tolist():
                raced = offsets[readers == serial]
                load_index = self.load_indices[serial]
                self.races.append(Race(serial, load_index, index, region, raced, False))

    def _expand(self, load: isa.Load, starts: Values, bus_bytes: int) -> Bytes:
        """What each run of a coded load decodes to."""
        size_bytes = load.beats * bus_bytes
        if load.region in self._last_load:
            raise ProgramError("a code comes from the constants or the inputs")
        if starts.min() < 0 or starts.max() + size_bytes > load.limit:
            raise ProgramError(f"its code is not within its limit of {load.limit}")
        codes = windows(self.regions[load.region], np.uint8, size_bytes)[starts]
        try:
            return np.stack([coding.decode(code, load.run_bytes, bus_bytes) for code in codes])
        except ValueError as error:
            raise ProgramError(str(error)) from None

    def _note_load(self, region: isa.Region, offsets: Values) -> None:
        self._last_load[region][offsets] = self.loads
        writers = self._last_store[region][offsets]
        for serial in np.unique(writers[writers > self._stores_fenced]).tolist():
            indices = self.load_indices[-1], self._store_indices[serial]
            self.races.append(Race(self.loads, *indices, region, offsets[writers == serial], True))


def _runs(chip: Chip, transfer: isa.Transfer, place: Operand) -> list[tuple[Values, Values]]:
    """The external offset and the scratchpad address of every run, checked, in batches."""
    bus_bytes = chip.hardware.bus_bytes
    offset = transfer.offset + chip.registers[transfer.register]
    batches = []
    for box in boxes(transfer.counts, _BOX_BYTES // transfer.run_bytes):
        starts = wrap(box.affine(offset, transfer.strides))
        lead = int((starts % bus_bytes).max())
        if isinstance(transfer, isa.Load) and transfer.coded:
            if lead:
                raise ProgramError(f"its code starts {lead} bytes into a beat")
        elif lead + transfer.run_bytes > transfer.beats * bus_bytes:
            raise ProgramError(
                f"{transfer.beats} beats of {bus_bytes} bytes do not cover a run of "
                f"{transfer.run_bytes} bytes that starts {lead} bytes into a beat"
            )
        addresses = box.affine(place.start, transfer.place_strides)
        addresses = chip.checked(place, addresses, 1, transfer.run_bytes)
        starts, addresses = (np.broadcast_to(each, box.shape) for each in (starts, addresses))
        batches.append((starts.reshape(-1), addresses.reshape(-1)))
    return batches
