"""Putting whole groups on one of two sides. An episode whose groups end up on both sides is a bridge, and is left out.

Leaving out the fewest is a hypergraph cut, which is hard in general. A few groups are tried in every combination;
more are searched by growing the held-out side from seeds, and then moving single groups.

A partition that loses nothing is taken if its fraction is within a factor of two of the wanted one. Otherwise a miss by
a factor of two costs as much as losing a seventh of the episodes. Beyond about 18 groups, not counting those nested in
others, the search may leave out more than the fewest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from regrasp.catalog.copies import components
from regrasp.catalog.episode_table import Floats, Ints, Mask

STAYS, HELD, OUT = 0, 1, -1
FREE = -1
# Missing the fraction by a factor of two costs as much as leaving out a seventh of the episodes.
_MISS_WEIGHT = 0.3
_MOST_TRIED = 1 << 24  # Combinations times cells.
_MOST_REVIVED = 256
_WORK = 2e7  # Memberships visited by one pass of the search.
_LARGEST_PARENTS = 16


def hold_out(rows: Ints, nodes: Ints, strata: Ints, pinned: Ints, fraction: float, seed: int) -> Ints:
    """Each episode's side: `STAYS`, `HELD` or `OUT`.

    Args:
        rows, nodes: Episode `rows[i]` is in group `nodes[i]`. Every episode is in one at least.
        strata: For each episode, a number from 0. Each stratum should have `fraction` of its episodes held out.
        pinned: The side that each episode had before, or `FREE`.
    """
    random = np.random.default_rng(seed)
    rows, nodes = _without_nested(rows, nodes)
    first = np.zeros(len(strata), np.int64)
    first[rows] = nodes
    roots = components(int(nodes.max()) + 1, first[rows], nodes)[first]
    sides = None
    if len(rows) > len(strata) and not np.intersect1d(roots[pinned == STAYS], roots[pinned == HELD]).size:
        clean = _solve(np.arange(len(strata)), roots, strata, pinned, fraction, random)
        share = float(np.mean(clean == HELD))
        if fraction / 2 <= share <= 2 * fraction and (1 - fraction) / 2 <= 1 - share:
            sides = clean
    sides = _solve(rows, nodes, strata, pinned, fraction, random) if sides is None else sides
    return np.where((pinned != FREE) & (sides != pinned), OUT, sides)


def _without_nested(rows: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """A session within one operator's episodes goes where they go, so it needs no side of its own."""
    count = int(nodes.max()) + 1
    pairs = np.unique(rows * count + nodes)
    rows, nodes = np.divmod(pairs, count)
    sizes = np.bincount(nodes, minlength=count)
    by_size = np.lexsort((nodes, -sizes[nodes], rows))
    starts, degrees = np.searchsorted(rows, np.arange(rows[-1] + 1)), np.bincount(rows)
    example, is_nested = np.zeros(count, np.int64), np.zeros(count, bool)
    example[nodes] = rows
    for rank in range(min(int(degrees.max()) - 1, _LARGEST_PARENTS)):
        parent = nodes[by_size[starts[example] + np.minimum(rank, degrees[example] - 1)]]
        wanted = rows * count + parent[nodes]
        is_shared = pairs[np.minimum(np.searchsorted(pairs, wanted), len(pairs) - 1)] == wanted
        is_above = (sizes[parent] > sizes) | ((sizes[parent] == sizes) & (parent < np.arange(count)))
        is_nested |= is_above & (np.bincount(nodes[is_shared], minlength=count) == sizes)
    return rows[~is_nested[nodes]], nodes[~is_nested[nodes]]


def _solve(rows: Ints, nodes: Ints, strata: Ints, pinned: Ints, fraction: float, random: np.random.Generator) -> Ints:
    nodes = np.unique(nodes, return_inverse=True)[1]
    fixed = np.full(int(nodes.max()) + 1, FREE)
    for side in (STAYS, HELD):  # Where the two clash, what was held out stays so.
        fixed[nodes[pinned[rows] == side]] = side
    marks = random.integers(0, 2**64, len(fixed), np.uint64)
    signatures = random.integers(0, 2**64, int(strata.max()) + 1, np.uint64)[strata]
    np.add.at(signatures, rows, marks[nodes])
    _, examples, cell_of, sizes = np.unique(signatures, return_index=True, return_inverse=True, return_counts=True)
    is_example = examples[cell_of[rows]] == rows
    cut = _Cut(cell_of[rows[is_example]], nodes[is_example], sizes.astype(float), strata[examples], fixed, fraction)
    is_small = len(sizes) << int((fixed == FREE).sum()) <= _MOST_TRIED
    best: tuple[float, Ints] | None = None
    for held in cut.every_way(random) if is_small else cut.searched(random):
        sides = cut.sides(held)
        if best is not None and is_small and cut.cost_of(sides) >= best[0]:
            break
        sides = cut.revived(sides)
        if best is None or cut.cost_of(sides) < best[0]:
            best = cut.cost_of(sides), sides
    assert best is not None
    return best[1][cell_of]


@dataclass(frozen=True, eq=False)
class _Cut:
    """Episodes with the same groups and stratum are one cell. Cell `cells[i]` is in group `nodes[i]`."""

    cells: Ints
    nodes: Ints
    sizes: Floats
    strata: Ints
    fixed: Ints
    fraction: float

    @cached_property
    def _degrees(self) -> Ints:
        return np.bincount(self.cells)

    @cached_property
    def _width(self) -> int:
        return int(self.strata.max()) + 1

    def cost(self, staying: Floats, held: Floats) -> Floats:
        """The share left out, plus the miss of the fraction, overall and in each stratum: the last axis."""
        kept, wanted = (staying.sum(axis=-1), held.sum(axis=-1)), self.fraction
        miss = np.log((kept[1] + 1e-9) / (kept[0] + 1e-9) * (1 - wanted) / wanted) ** 2
        if self._width > 1:
            miss = miss + ((held / np.maximum(staying + held, 1) - wanted) ** 2).mean(axis=-1) / wanted / (1 - wanted)
        is_empty = np.minimum(*kept) < 0.5
        return np.asarray(1 - (kept[0] + kept[1]) / self.sizes.sum() + _MISS_WEIGHT * miss + 1e3 * is_empty)

    def cost_of(self, sides: Ints) -> float:
        return float(self.cost(*self._totals(sides)))

    def sides(self, held: Mask) -> Ints:
        return self._sides(self._held_in_cells(held))

    def revived(self, sides: Ints) -> Ints:
        """Keep each cell that is no real bridge, because one side has nothing in any of its groups."""
        taken = np.where(self.fixed == FREE, OUT, self.fixed)
        is_kept = sides[self.cells] != OUT
        taken[self.nodes[is_kept]] = sides[self.cells[is_kept]]
        touches = [np.bincount(self.cells, taken[self.nodes] == side) > 0 for side in (STAYS, HELD)]
        spare, sides = np.flatnonzero((sides == OUT) & ~(touches[0] & touches[1])), sides.copy()
        groups = np.split(self.nodes[np.argsort(self.cells)], np.cumsum(self._degrees)[:-1]) if len(spare) else []
        for cell in spare[np.argsort(-self.sizes[spare], kind="stable")]:
            if len(found := set(taken[groups[cell]].tolist()) - {OUT}) < 2:
                sides[cell] = taken[groups[cell]] = found.pop() if found else STAYS
        return sides

    def every_way(self, random: np.random.Generator) -> Iterator[Mask]:
        """The best combinations first."""
        free = random.permutation(np.flatnonzero(self.fixed == FREE))
        bits = np.zeros(len(self.fixed), np.int32)
        bits[free] = 1 << np.arange(len(free))
        masks = np.bincount(self.cells, bits[self.nodes]).astype(np.int32)
        weights = np.eye(self._width)[self.strata] * self.sizes[:, None]
        may_stay, may_go = (np.bincount(self.cells, self.fixed[self.nodes] == side) == 0 for side in (HELD, STAYS))
        ways, costs = np.arange(1 << len(free), dtype=np.int32), []
        for some in np.array_split(ways, -(-len(ways) * len(masks) // (1 << 20))):
            shared = some[:, None] & masks
            costs.append(self.cost(((shared == 0) & may_stay) @ weights, ((shared == masks) & may_go) @ weights))
        for way in np.argsort(np.concatenate(costs), kind="stable")[:_MOST_REVIVED]:
            yield (self.fixed == HELD) | (bits & way > 0)

    def searched(self, random: np.random.Generator) -> Iterator[Mask]:
        work = len(self.cells) + len(self.fixed) * self._width
        steps, batch = int(np.clip(_WORK / work, 6, 120)), max(int((self.fixed == FREE).sum()) // 300, 1)
        for _ in range(int(np.clip(_WORK / 100 / work, 1, 16))):
            held = self._grown(random, batch)
            for size in dict.fromkeys((batch, 1)):
                held = self._refined(held, size, steps, random)
            yield held

    def _grown(self, random: np.random.Generator, batch: int) -> Mask:
        """Add the groups that share most with those held out so far. Ties go round the strata, in random order."""
        count, weights = len(self.fixed), self.sizes[self.cells]
        stratum = np.zeros(count, np.int64)
        stratum[self.nodes] = self.strata[self.cells]
        turns, order = np.empty(count), np.lexsort((random.random(count), stratum))
        ranks = np.arange(count) - np.searchsorted(stratum[order], stratum[order])
        turns[order] = (ranks + random.random(count)) / np.bincount(stratum)[stratum[order]]
        held, totals = self.fixed == HELD, np.bincount(self.nodes, weights)
        best: tuple[float, Mask] = np.inf, held
        while True:
            counts = self._held_in_cells(held)
            staying, going = self._totals(self._sides(counts))
            best = min(best, (float(self.cost(staying, going)), held), key=lambda pair: pair[0])
            waiting = np.flatnonzero((self.fixed == FREE) & ~held)
            if not len(waiting) or going.sum() * (1 - self.fraction) > 3 * self.fraction * staying.sum():
                return best[1]
            pull = np.bincount(self.nodes, weights * (counts / np.maximum(self._degrees - 1, 1))[self.cells]) / totals
            held = held.copy()
            held[waiting[np.argpartition((1e-9 * turns - pull)[waiting], min(batch, len(waiting)) - 1)[:batch]]] = True

    def _refined(self, held: Mask, batch: int, steps: int, random: np.random.Generator) -> Mask:
        """Move the best groups that have not moved yet, even for the worse, and return the best state on the way."""
        shape, weights = (len(self.fixed), self._width), self.sizes[self.cells]
        slots, degrees = self.nodes * self._width + self.strata[self.cells], self._degrees[self.cells]
        may_move, jitter, best = self.fixed == FREE, 1e-12 * random.random(len(held)), (np.inf, held)

        def change(before: Mask, after: Mask) -> Any:
            return np.bincount(slots, weights * (after.astype(np.int8) - before), shape[0] * shape[1]).reshape(shape)

        for _ in range(steps):
            counts = self._held_in_cells(held)
            staying, going = self._totals(self._sides(counts))
            best = min(best, (float(self.cost(staying, going)), held), key=lambda pair: pair[0])
            if may_move.sum() < batch:
                break
            now = counts[self.cells]
            then = now + np.where(held[self.nodes], -1, 1)
            costs = self.cost(staying + change(now == 0, then == 0), going + change(now == degrees, then == degrees))
            moved = np.argpartition(np.where(may_move, costs + jitter, np.inf), batch - 1)[:batch]
            held = held.copy()
            held[moved], may_move[moved] = ~held[moved], False
        return best[1]

    def _held_in_cells(self, held: Mask) -> Ints:
        return np.bincount(self.cells[held[self.nodes]], minlength=len(self.sizes))

    def _sides(self, counts: Ints) -> Ints:
        return np.where(counts == 0, STAYS, np.where(counts == self._degrees, HELD, OUT))

    def _totals(self, sides: Ints) -> tuple[Floats, Floats]:
        staying, held = (np.bincount(self.strata, self.sizes * (sides == s), self._width) for s in (STAYS, HELD))
        return staying.astype(float), held.astype(float)
