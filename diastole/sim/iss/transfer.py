"""Loads and stores, and the races between them that sequential execution would hide."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from diastole.dsa import coding, isa
from diastole.dsa.fixed import INT32_MAX, Values, wrap
from diastole.dsa.legality import ProgramError
from diastole.sim.iss.chip import Bytes, Chip, Operand, garbage, gather, scatter
from diastole.sim.iss.nest import boxes, signed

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


class Runs:
    """The scratchpad addresses of a transfer's runs, checked, and their offsets from the first."""

    def __init__(self, chip: Chip, transfer: isa.Transfer, place: Operand) -> None:
        self._chip, self._transfer = chip, transfer
        self._batches = []
        for box in boxes(transfer.counts, _BOX_BYTES // transfer.run_bytes):
            addresses = box.affine(place.start, transfer.place_strides)
            addresses = chip.checked(place, addresses, 1, transfer.run_bytes)
            pair = (box.affine(0, transfer.strides), addresses)
            self._batches.append([np.broadcast_to(each, box.shape).reshape(-1) for each in pair])
        self._lowest = min(int(offsets.min()) for offsets, _ in self._batches)
        self._highest = max(int(offsets.max()) for offsets, _ in self._batches)
        self._checked_leads: set[int] = set()

    def now(self) -> Iterator[tuple[Values, Values, bool]]:
        """Batches of external offsets and addresses, and whether all runs are within the limit."""
        transfer = self._transfer
        first = signed(transfer.offset + self._chip.registers[transfer.register])
        if (lead := first % self._chip.hardware.bus_bytes) not in self._checked_leads:
            self._check_beats(lead)
            self._checked_leads.add(lead)
        end = first + self._highest + transfer.run_bytes
        whole = first + self._lowest >= 0 and end <= min(transfer.limit, INT32_MAX)
        for offsets, addresses in self._batches:
            yield offsets + first if whole else wrap(offsets + first), addresses, whole

    def _check_beats(self, first: int) -> None:
        transfer, bus_bytes = self._transfer, self._chip.hardware.bus_bytes
        lead = max(int(((offsets + first) % bus_bytes).max()) for offsets, _ in self._batches)
        if isinstance(transfer, isa.Load) and transfer.coded:
            if lead:
                raise ProgramError(f"its code starts {lead} bytes into a beat")
        elif lead + transfer.run_bytes > transfer.beats * bus_bytes:
            raise ProgramError(
                f"{transfer.beats} beats of {bus_bytes} bytes do not cover a run of "
                f"{transfer.run_bytes} bytes that starts {lead} bytes into a beat"
            )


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

    def load(self, chip: Chip, load: isa.Load, runs: Runs, index: int) -> None:
        """Execute `load`, which is instruction `index`."""
        self.load_indices.append(index)
        if load.fence:
            self._stores_fenced = len(self._store_indices) - 1
        memory = self.regions[load.region]
        for starts, targets, whole in runs.now():
            if load.coded:
                scatter(
                    chip.scratchpad, targets, self._expand(load, starts, chip.hardware.bus_bytes)
                )
                continue
            if whole and load.region not in self._last_load:
                scatter(chip.scratchpad, targets, gather(memory, starts, load.run_bytes))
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

    def store(self, chip: Chip, store: isa.Store, runs: Runs, index: int, ended: int) -> None:
        """Execute `store`, which cannot start before the first `ended` loads are over."""
        self._store_indices.append(index)
        region = isa.Region(store.region)
        for starts, sources, whole in runs.now():
            if not whole and store.register not in self._from_data:
                low, high = starts.min(), starts.max() + store.run_bytes
                raise ProgramError(
                    f"it writes bytes {low} to {high - 1} of {region.name}, "
                    f"outside its limit of {store.limit}"
                )
            data = gather(chip.scratchpad, sources, store.run_bytes)
            offsets = (starts[:, None] + np.arange(store.run_bytes)).reshape(-1)
            if not whole:
                bus_bytes = chip.hardware.bus_bytes
                kept = (offsets >= 0) & (offsets // bus_bytes * bus_bytes < store.limit)
                offsets = offsets[kept]
                self.regions[region][offsets] = data.reshape(-1)[kept]
            else:
                scatter(self.regions[region], starts, data)
            self._last_store[region][offsets] = len(self._store_indices) - 1
            readers = self._last_load[region][offsets]
            for serial in sorted(set(readers[readers > ended].tolist())):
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
        codes = gather(self.regions[load.region], starts, size_bytes)
        try:
            return np.stack([coding.decode(code, load.run_bytes, bus_bytes) for code in codes])
        except ValueError as error:
            raise ProgramError(str(error)) from None

    def _note_load(self, region: isa.Region, offsets: Values) -> None:
        self._last_load[region][offsets] = self.loads
        writers = self._last_store[region][offsets]
        for serial in sorted(set(writers[writers > self._stores_fenced].tolist())):
            indices = self.load_indices[-1], self._store_indices[serial]
            self.races.append(Race(self.loads, *indices, region, offsets[writers == serial], True))
