"""The search for the best proper optimum. Its effort follows its doubt.

Starts climb side by side, in rounds. After the first round, most are moves from the best optima so
far. The search ends when independent starts agree, when the best has stood for some rounds and is
well replicated, or when its budget is spent. The budget counts passes, weighted by the model's
size, so a seed always gives the same result. Large data is searched on a subsample, and the leaders
are finished on all rows.
"""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from softcount import progress
from softcount.arrays import Floats
from softcount.data.large.digest import SAMPLE_ROWS, Sample
from softcount.data.rows import Rows
from softcount.data.source import Workers
from softcount.em.kmeans import n_placing
from softcount.em.model import Model
from softcount.em.optima import LEADERS, Easing, Optima, Optimum
from softcount.em.passes import in_memory
from softcount.em.starts import Starter
from softcount.families import capabilities as can
from softcount.families.base import Flaw
from softcount.families.slots import Kind, of_kind
from softcount.latent.multilevel import Multilevel

Effort = Literal["quick", "normal", "thorough"]

_SUBSAMPLE = 10_000  # a class of 0.5% has 50 rows in it
_SECOND_LOOK = 4  # how much larger the next subsample is, if the first cannot decide
_HUGE = 20  # times the large sample's rows
_SAMPLING_NOISE = 20.0  # how far behind on a subsample the best optimum may fall

_SMALLEST_ROUND, _LARGEST_ROUND = 10, 40
_BUDGET_NS = 0.8e9
_LEAST_BUDGET_PASSES = 3_000
_MOST_ROUNDS = 60  # on a tiny table, making the starts costs more than their passes
_WELL_REPLICATED = 5
_THOROUGH = 8  # times the budget, the rounds and the patience

# Many rows of measurements get careful starts, and so need few.
_MANY_ROWS, _DEAR_PASS_NS = 2_000, 150_000
_CAREFUL_PASSES = 20  # over all rows, from `_SUBSAMPLE` rows up; fewer rows have more optima
_LEAST_CAREFUL_NS = 3e7  # spent only where the starts disagree, and too short to notice
_MOST_CAREFUL_PASSES = 300
_PASSES_A_START = 12
_AGREEING = 3  # careful starts
_MIXED_STARTS = 8  # one of each kind, where distance may say little
_CHEAP_START_NS = 2e7
# An iteration is slow if it gains less than this for each parameter, or for each row. Fitting noise
# gains 0.5 a parameter, so what is left moves the estimates by a small part of their errors.
_SLOW_A_PARAMETER, _SLOW_A_ROW = 0.01, 1e-5
_PATIENCE_NS, _LEAST_PATIENCE = 1e7, 8


@dataclass(frozen=True)
class Outcome:
    """What a search did, beside the optima that it found."""

    n_starts: int = 1  # fresh ones
    n_moves: int = 0
    n_collapsed: int = 0
    subsample: int | None = None  # its size, if the search ran on one
    is_large: bool = False  # whether its budget allowed only a few starts
    is_repaired: bool = False  # whether moves then left no two classes overlapping


class _Budget(NamedTuple):
    work: float  # estimated nanoseconds
    round_size: int
    scale: int = 1  # of the rounds and the patience


def search(
    whole: Optima,
    workers: Workers,
    n_starts: int | None,
    effort: Effort,
    rng: np.random.Generator,
    task: progress.Task,
    hint: Floats | None = None,
) -> Outcome:
    """Run as many starts and moves as needed, and at least `n_starts` fresh ones.

    One start, or a quick search, makes no moves but those from the `hint`, if there is one.
    """
    model = whole.model
    is_adaptive = n_starts != 1 and effort != "quick" and whole.controls.tol > 0
    is_adaptive = is_adaptive and not model.has_nothing_hidden(whole.rows)
    size = max(
        _SUBSAMPLE, 100 * model.n_classes, *(300 * can.fewest_rows(f) for f in model.families)
    )
    size = max(size, 20 * model.n_parameters) if model.nesting else size
    is_careful = _suits_careful_starts(whole)
    is_large = is_careful and effort != "thorough" and whole.controls.tol > 0
    at_hand = _at_hand(whole, size, workers, rng)
    searched = _subsampled(at_hand, size, workers, rng)
    if is_large and whole.controls.may_ease:
        for optima in {whole, at_hand, searched}:
            optima.ease(_easing(optima, is_final=optima is whole))
    starter = Starter(model, searched.rows, searched.source, workers, rng, is_careful=is_careful)
    budget, rounds = _budget(whole, searched, effort, is_large=is_large), _Rounds(task)
    is_repaired = False
    if not is_adaptive:
        few = _AGREEING if whole.source.n_rows < _MANY_ROWS else 1
        rounds.run_fresh(searched, starter, n_starts or (few if is_large else _SMALLEST_ROUND))
        rounds.run_moves(searched, starter, hint, min(budget.round_size, _SMALLEST_ROUND))
    elif is_large:
        is_repaired = rounds.run_carefully(searched, starter, budget, hint, whole.source.n_rows)
    else:
        rounds.run_fresh(searched, starter, _SMALLEST_ROUND)
        rounds.run_moves(searched, starter, hint, _SMALLEST_ROUND)
        # Among few rows, a rare start can beat what all the others agree on.
        if searched is at_hand and not rounds.all_agree(searched):
            rounds.run_fresh(searched, starter, budget.round_size - rounds.n_starts)
        rounds.run_until_trusted(searched, starter, budget)
    rounds.run_fresh(searched, starter, (n_starts or 0) - rounds.n_starts)
    n_collapsed = searched.n_collapsed
    if is_adaptive and not is_large and searched is not at_hand and rounds.is_indecisive(searched):
        size *= _SECOND_LOOK
        smaller, searched = searched, _subsampled(at_hand, size, workers, rng)
        _promote(smaller, searched)
        starter = Starter(
            model, searched.rows, searched.source, workers, rng, is_careful=is_careful
        )
        rounds.run_until_trusted(
            searched, starter, _budget(whole, searched, effort, is_large=False)
        )
    is_close = rounds.n_starts > _SMALLEST_ROUND and rounds.is_indecisive(searched)
    n_leaders = LEADERS - 1 if is_close or not is_large else 1
    if searched is not at_hand:
        _promote(searched, at_hand, n_leaders, is_last=at_hand is whole)
    if at_hand is not whole:
        _promote(at_hand, whole, n_leaders, is_last=True)
    task.reach(0.9)
    whole.finish()
    subsample = size if searched is not at_hand else _n_drawn(whole)
    return Outcome(rounds.n_starts, rounds.n_moves, n_collapsed, subsample, is_large, is_repaired)


def _is_measured(model: Model) -> bool:
    return all(of_kind(family.slots[:1], Kind.MEAN).all() for family in model.families)


def _suits_careful_starts(whole: Optima) -> bool:
    """Distance says little about answers, or about classes that labels or fixed values pin."""
    model, rows = whole.model, whole.rows
    is_free = rows.labels is None and not model.is_constrained and model.plain is model
    is_many = whole.source.n_rows >= _MANY_ROWS or whole.pass_cost > _DEAR_PASS_NS
    # Pooling removes the small spurious classes that only a long search finds among few rows.
    suits = model.is_pooled or (_is_measured(model) and is_many)
    if rows.heads is not None:  # few units can hide a class that distance misses
        # Nor does distance between rows say anything of the classes of units.
        suits &= model.is_pooled or (
            len(rows) > 2 * _SUBSAMPLE and not isinstance(model.structure, Multilevel)
        )
    n_drawn = (
        len(rows.heads) if rows.heads is not None and model.structure.is_by_unit else len(rows)
    )
    return suits and is_free and 1 < model.n_classes <= n_drawn / 4


def _easing(optima: Optima, *, is_final: bool) -> Easing:
    n, unit = optima.rows.effective_n, optima.rows.unit
    gain = max(_SLOW_A_PARAMETER * optima.model.n_parameters, _SLOW_A_ROW * n) * unit
    pass_cost = optima.source.n_rows * optima.model.cost
    patience = max(int(_PATIENCE_NS / (pass_cost + 1e5)), _LEAST_PATIENCE)
    return Easing(patience if is_final else 0, gain)


def _budget(whole: Optima, searched: Optima, effort: Effort, *, is_large: bool) -> _Budget:
    if is_large:
        model, n_rows = whole.model, whole.source.n_rows
        passes = min(_CAREFUL_PASSES * max(_SUBSAMPLE / n_rows, 1) ** 2, _MOST_CAREFUL_PASSES)
        work = max(
            passes * (whole.pass_cost + (n_rows - len(whole.rows)) * model.cost), _LEAST_CAREFUL_NS
        )
        # Placing the centres costs about as much as a diagonal model's passes over those rows.
        placing = 2.0 * n_placing(model.n_classes) * model.n_classes * len(model.columns_read)
        affordable = work / (_PASSES_A_START * searched.pass_cost + placing)
        return _Budget(work, int(np.clip(affordable, 1, min(_SMALLEST_ROUND, searched.widest))))
    scale = _THOROUGH if effort == "thorough" else 1
    affordable = min(_BUDGET_NS / (150 * searched.pass_cost), searched.widest)
    work = scale * max(_BUDGET_NS, _LEAST_BUDGET_PASSES * searched.pass_cost)
    return _Budget(work, int(np.clip(affordable, _SMALLEST_ROUND, _LARGEST_ROUND)), scale)


def _at_hand(whole: Optima, size: int, workers: Workers, rng: np.random.Generator) -> Optima:
    """The rows that subsamples of `size` are drawn from: a large sample, if all are very many."""
    if isinstance(whole.rows, Sample):
        return _on(whole.rows.as_drawn(), whole, workers)
    is_huge = len(whole.rows) > _HUGE * SAMPLE_ROWS and 2 * _SECOND_LOOK * size < SAMPLE_ROWS
    return _subsampled(whole, SAMPLE_ROWS, workers, rng) if is_huge else whole


def _n_drawn(whole: Optima) -> int | None:
    rows = whole.rows
    return rows.digest.n_drawn if isinstance(rows, Sample) and not rows.is_all else None


def _on(rows: Rows, like: Optima, workers: Workers) -> Optima:
    return Optima(like.model, rows, in_memory(like.model, rows, workers), like.controls)


def _subsampled(whole: Optima, size: int, workers: Workers, rng: np.random.Generator) -> Optima:
    if len(whole.rows) <= 2 * size or whole.controls.tol == 0:
        return whole
    return _on(whole.rows.subsample(size, rng), whole, workers)


def _contenders(optima: Optima) -> list[Optimum]:
    """The optima of a subsample that could be the best on all rows."""
    best = optima.found[0]
    least = best.loglik - _SAMPLING_NOISE
    return [o for o in optima.found if o.flaw == best.flaw and o.loglik > least]


def _promote(
    smaller: Optima, larger: Optima, n_leaders: int = LEADERS - 1, *, is_last: bool = False
) -> None:
    """Carry a subsample's leaders on to more rows."""
    best, contenders = smaller.found[0], _contenders(smaller)
    favourite = max(contenders, key=lambda optimum: len(optimum.origins))
    # A class with too few rows in the subsample may have plenty in the whole.
    small = [o for o in smaller.found if best.flaw < o.flaw < Flaw.COLLAPSED]
    chosen = [
        *contenders[:n_leaders],
        *[favourite] * (n_leaders > 1),
        *(o for o in small[:1] if o.loglik > best.loglik),
    ]
    reserves = [o for o in smaller.found if not o.flaw and o not in chosen]
    for batch in (list(dict.fromkeys(chosen)), reserves):
        if batch and (not larger.found or larger.found[0].flaw):
            if is_last:
                larger.take_over(batch, smaller)
            else:
                larger.explore(np.array([o.theta for o in batch]), [o.origins for o in batch])


def _patience(hit_rate: float) -> int:
    """Rounds for which the best must stand. The rarer its starts, the likelier a rarer rival."""
    return 1 if hit_rate > 0.7 else 3 if hit_rate > 0.3 else 5


class _Rounds:
    """Runs starts and moves, and numbers them."""

    def __init__(self, task: progress.Task) -> None:
        self.task = task
        self.n_starts = self.n_moves = 0
        self._parent_ids = itertools.count(-1, -1)

    def _next_origins(self, n_starts: int) -> list[set[int]]:
        self.n_starts += n_starts
        return [{origin} for origin in range(self.n_starts - n_starts, self.n_starts)]

    def _hit_rate(self, optimum: Optimum) -> float:
        return optimum.n_reached / self.n_starts

    def all_agree(self, optima: Optima) -> bool:
        best = optima.found[0]
        return best.n_reached == self.n_starts > 1 and not best.flaw

    def most_agree(self, optima: Optima) -> bool:
        best = optima.found[0]
        return best.n_reached >= max(_AGREEING, self.n_starts / 2) and not best.flaw

    def is_indecisive(self, subsample: Optima) -> bool:
        """Whether the leader may owe its place to the luck of the subsample."""
        return len(_contenders(subsample)) > 1 and self._hit_rate(subsample.found[0]) < 0.1

    def run_fresh(self, optima: Optima, starter: Starter, n_starts: int) -> None:
        for first in range(0, n_starts, optima.widest):
            origins = self._next_origins(min(optima.widest, n_starts - first))
            optima.explore(starter.fresh(len(origins)), origins)
            self.task.reach(0.9 * first / n_starts)

    def run_moves(
        self, optima: Optima, starter: Starter, theta: Floats | None, n_moves: int
    ) -> None:
        if theta is None:
            return
        origin = next(self._parent_ids)
        self.n_moves += n_moves
        optima.explore(starter.moves([(theta, n_moves)]), [{origin} for _ in range(n_moves)])

    def run_carefully(
        self, optima: Optima, starter: Starter, budget: _Budget, hint: Floats | None, n_rows: int
    ) -> bool:
        """Stop at the first sign that all is found. Returns whether no two classes overlap."""
        is_few, is_measured = n_rows < _MANY_ROWS, _is_measured(optima.model)
        is_telling = is_measured and n_rows >= max(_SUBSAMPLE, 2 * optima.model.n_parameters)
        if is_telling:
            # A class in the wrong place would leave two halves of one elsewhere.
            is_whole = optima.source.n_rows == n_rows
            optima.explore(starter.fresh(1), self._next_origins(1), all_the_way=is_whole)
            if not optima.found[0].flaw and starter.repairs(optima.found[0].theta) is None:
                return True
        size = max(min(budget.round_size, _AGREEING + 2 * is_few), _AGREEING * is_few)
        size = size if is_measured else _MIXED_STARTS
        self.run_fresh(optima, starter, size - self.n_starts)
        if not self.all_agree(optima):
            self.run_moves(optima, starter, hint, min(budget.round_size, _SMALLEST_ROUND))
            best = optima.found[0]
            if (
                is_telling
                and not (best.n_reached or best.flaw)
                and starter.repairs(best.theta) is None
            ):
                return True
        if is_few and self.most_agree(optima):
            return False
        is_repaired = self.run_repairs(optima, starter, budget)
        if not is_repaired and not self.all_agree(optima):
            self.run_until_trusted(optima, starter, budget)
        return is_repaired

    def run_repairs(self, optima: Optima, starter: Starter, budget: _Budget) -> bool:
        """Repair the best for as long as that gains. Returns whether that left none to make."""
        n_gains, each = 0, optima.work / (self.n_starts + self.n_moves)
        # Agreeing starts can share a fault, so a cheap repair is tried even past the budget.
        while optima.work < budget.work or (n_gains < _AGREEING and each < _CHEAP_START_NS):
            if (starts := starter.repairs((best := optima.found[0]).theta)) is None:
                return n_gains > 0
            best.own_id = best.own_id or next(self._parent_ids)
            self.n_moves += len(starts)
            optima.explore(starts, [{best.own_id} for _ in starts])
            if optima.found[0].loglik < best.loglik + optima.tolerance:
                return False
            n_gains += 1
        return False

    def run_until_trusted(self, optima: Optima, starter: Starter, budget: _Budget) -> None:
        quiet_rounds = 0
        for _ in range(_MOST_ROUNDS * budget.scale):
            # Where one start is much of the budget, a round must not overrun it.
            left = (budget.work - optima.work) * (self.n_starts + self.n_moves) / optima.work
            size = (
                budget.round_size if left > _SMALLEST_ROUND else min(budget.round_size, int(left))
            )
            if size < 2:
                return
            best = optima.found[0]
            self._run_round(optima, starter, size)
            self.task.reach(0.9 * min(optima.work / budget.work, 1))
            leader = optima.found[0]
            stands = leader.flaw == best.flaw and leader.loglik < best.loglik + optima.tolerance
            quiet_rounds = quiet_rounds + 1 if stands else 0
            patience = budget.scale * _patience(self._hit_rate(leader))
            if quiet_rounds >= patience and (
                len(leader.origins) >= _WELL_REPLICATED or leader.flaw
            ):
                return

    def _run_round(self, optima: Optima, starter: Starter, size: int) -> None:
        """Half of the round is moves from the best; the rest, fresh starts and other moves."""
        parents = [o for o in optima.found[:LEADERS] if o.flaw == optima.found[0].flaw]
        quotas = [size // 2] + [size // 6] * (len(parents) - 1)
        origins = self._next_origins(size // 4 + 1)
        fresh = starter.fresh(len(origins))
        for parent, quota in zip(parents, quotas, strict=True):
            parent.own_id = parent.own_id or next(self._parent_ids)
            origins += [{parent.own_id} for _ in range(quota)]
        moves = starter.moves([(o.theta, quota) for o, quota in zip(parents, quotas, strict=True)])
        self.n_moves += len(moves)
        optima.explore(np.concatenate([fresh, moves]), origins)
