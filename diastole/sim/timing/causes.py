"""Gives every cycle of a run to one layer and one cause."""

from collections import defaultdict, deque
from typing import TypeAlias

CAUSES = ("array", "weights", "loads", "stores", "vector", "bank", "fetch")
"""Where a cycle went. When several things happen at once, the first of these tracks has it.

1. The array streams. `array`: a row enters. `weights`: a pass is shorter than the load of the
   next tile. `bank`: the tile waits because it shares a bank with the rows.
2. The vector engine works: `vector`, or `bank` for the cycles lost to sharing a bank.
3. The array loads an instruction's first tile (`weights`), or drains and holds its `bank`.
4. A load is under way: `loads`, or `fetch` for a page of instructions.
5. A store is under way: `stores`.
6. Only the dispatcher works: `fetch`.
"""
ARRAY, WEIGHTS, LOADS, STORES, VECTOR, BANK, FETCH = range(len(CAUSES))

Interval: TypeAlias = tuple[int, int, int]
"""A first cycle, the cycle after the last, and an account: layer * len(CAUSES) + cause."""
Tracks: TypeAlias = tuple[tuple[Interval, ...], ...]


class Ledger:
    """Collects what the engines do, each track in order of time, and charges it to accounts."""

    def __init__(self) -> None:
        self.tracks: tuple[deque[Interval], ...] = tuple(deque() for _ in range(5))
        self.streaming, self.vector, self.filling, self.loading, self.storing = self.tracks
        self.charged: defaultdict[int, int] = defaultdict(int)
        self.settled = 0

    def settle(self, until: int, idle_account: int) -> None:
        """Charge the cycles before `until`, in which nothing that is still unknown can happen."""
        now, charged, tracks = self.settled, self.charged, self.tracks
        while now < until:
            stop, account = until, idle_account
            for track in tracks:
                while track and track[0][1] <= now:
                    track.popleft()
                if track:
                    start, end, owner = track[0]
                    if start <= now:
                        account = owner
                        if end < stop:
                            stop = end
                        break
                    if start < stop:
                        stop = start
            charged[account] += stop - now
            now = stop
        self.settled = now

    def save(self) -> Tracks:
        """What is not charged yet, counted from the first such cycle."""
        now = self.settled
        return tuple(
            [
                tuple([(a - now if a > now else 0, b - now, who) for a, b, who in track if b > now])
                if track
                else ()
                for track in self.tracks
            ]
        )

    def restore(self, saved: Tracks, now: int) -> None:
        self.settled = now
        for track, intervals in zip(self.tracks, saved, strict=True):
            track.clear()
            track.extend([(start + now, end + now, who) for start, end, who in intervals])


class NoLedger(Ledger):
    """Forgets what it is told, for callers that want only the total."""

    def __init__(self) -> None:
        super().__init__()
        self.tracks = ()
        nowhere: deque[Interval] = deque(maxlen=0)
        self.streaming = self.vector = self.filling = self.loading = self.storing = nowhere

    def settle(self, until: int, idle_account: int) -> None:
        pass
