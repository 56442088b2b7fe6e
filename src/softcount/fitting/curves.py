"""Learning each column's transform together with the classes, as Lo and Gottardo (2012) do.

A mixture looks skewed from outside, so shape is judged within classes. On a sample of the rows, a
quick fit and the best transforms for its classes take turns. The search then runs on those scales.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softcount import progress
from softcount.arrays import Floats
from softcount.data.large.digest import Sample
from softcount.data.rows import Rows
from softcount.data.source import Workers
from softcount.em.model import Model
from softcount.em.optima import Controls, Optima
from softcount.em.passes import classify, in_memory
from softcount.em.search import search
from softcount.em.starts import Starter
from softcount.families import capabilities as can
from softcount.families.gaussian.curve import Curve
from softcount.families.gaussian.shaped import Shaped, curves_of
from softcount.fitting.curve_choice import Block, price
from softcount.fitting.problem import Problem

type Curves = Mapping[str, Curve]

# Rows, and turns. A power that the user asked for is an estimate to report, so it gets more.
_ROUGH, _FINE = (2_000, 4), (25_000, 12)
_STARTS = 2  # the two kinds of careful start that miss different classes
_SLACK = 5.0  # in log-likelihood; about how far short of its optimum a quick fit may stop
_CONTROLS = Controls(max_iter=25, tol=0.1, accelerate=True, may_ease=True)


class _Turn(NamedTuple):
    """A quick fit under some transforms, and the best ones for its classes."""

    curves: Curves
    score: tuple[int, float]
    responsibilities: Floats
    next_curves: Curves


class Pilot:
    """A sample of one problem's rows, for any number of classes."""

    def __init__(self, problem: Problem, workers: Workers) -> None:
        self._problem, self._workers = problem, workers
        self._optional = set(problem.optional_curves)
        self._learned = {
            name for name, c in curves_of(problem.model.families).items() if c.is_learned
        }
        self._size, self._turns = _FINE if self._learned - self._optional else _ROUGH

    @cached_property
    def _rows(self) -> Rows:
        rows = self._problem.glimpse
        rows = (rows.as_drawn() if isinstance(rows, Sample) else rows).collapsed()
        if len(rows) <= self._size:
            return rows
        return rows.subsample(self._size, np.random.default_rng(0))

    @cached_property
    def _blocks(self) -> dict[tuple[str, ...], Block]:
        weights = self._rows.weights / self._rows.unit
        return {
            family.columns: Block(
                family.covariance,
                family.transforms,
                family.untransformed_cells(columns),
                weights,
                [name in self._optional for name in family.columns],
            )
            for family, columns in self._problem.model.cells(self._rows)
            if isinstance(family, Shaped) and self._learned.intersection(family.columns)
        }

    def _best(self, responsibilities: Floats) -> Curves:
        by_class = responsibilities.T * (self._rows.weights / self._rows.unit)
        found = (
            zip(names, block.best(by_class), strict=True) for names, block in self._blocks.items()
        )
        return {name: curve for pairs in found for name, curve in pairs if curve}

    @cached_property
    def _for_one_class(self) -> Curves:
        return self._best(np.ones((len(self._rows), 1)))

    def learned(self, model: Model) -> tuple[Model, Floats | None]:
        """The model with its transforms learned, and the classes that were found on the way."""
        if not self._learned:
            return model, None
        if model.n_classes == 1 or model.n_classes > len(self._rows) / 4:
            return self.with_curves(model, self._for_one_class), None
        # What looks like skew from outside may be the classes, so begin both with it and without.
        origins = [self._for_one_class]
        if not all(self._for_one_class[name].is_straight for name in self._learned):
            origins.append(curves_of(self._problem.model.families))
        turn = max((self._turn(model.plain, curves) for curves in origins), key=lambda t: t.score)
        for _ in range(self._turns - 1):
            if turn.next_curves == turn.curves:
                break
            before, turn = turn, self._turn(model.plain, turn.next_curves, turn.responsibilities)
            if turn.score < (before.score[0], before.score[1] - _SLACK):
                turn = before
                break
        model = self.with_curves(model, turn.curves)
        return model, self._estimates(model.plain, turn.responsibilities)

    def _turn(self, model: Model, curves: Curves, earlier: Floats | None = None) -> _Turn:
        rows, model = self._rows, self.with_curves(model, curves, self._rows)
        optima = Optima(model, rows, in_memory(model, rows, self._workers), _CONTROLS)
        if earlier is None:
            with progress.task("Judging shapes") as task:
                search(optima, self._workers, _STARTS, "quick", np.random.default_rng(0), task)
        else:
            optima.follow(self._estimates(model, earlier))
        best, n_bent = optima.found[0], len(curves_of(model.families))
        score = best.loglik / rows.unit - n_bent * price(rows.effective_n)
        found = self._classes(model, best.theta)
        return _Turn(curves, (-best.flaw, float(score)), found, self._best(found))

    def carried(self, theta: Floats, model: Model, to: Model) -> Floats:
        """One model's classes, on the scales of another's transforms."""
        if model.families == to.families:
            return theta
        return self._estimates(replace(model, families=to.families), self._classes(model, theta))

    def _classes(self, model: Model, theta: Floats) -> Floats:
        return np.nan_to_num(classify(model, self._rows, theta, self._workers).responsibilities)

    def _estimates(self, model: Model, responsibilities: Floats) -> Floats:
        source, rng = in_memory(model, self._rows, self._workers), np.random.default_rng(0)
        starter = Starter(model, self._rows, source, self._workers, rng)
        return np.asarray(starter.estimates([responsibilities.argmax(axis=1)])[0])

    def with_curves(self, model: Model, curves: Curves, rows: Rows | None = None) -> Model:
        """A transform that was to be learned, and is not among `curves`, stays straight."""
        families = list(model.families)
        for i, family in enumerate(families):
            if not isinstance(family, Shaped) or self._learned.isdisjoint(family.columns):
                continue
            chosen = {
                name: curves.get(name, own) if name in self._learned else own
                for name, own in zip(family.columns, family.transforms, strict=True)
            }
            needed = tuple(
                None if name in self._optional and curve and curve.is_straight else curve
                for name, curve in chosen.items()
            )
            # A sample may have missed a column that is mostly gaps or heaps.
            for used in (rows or self._problem.glimpse, self._problem.glimpse, self._problem.rows):
                if not any(
                    np.isnan(c).all() for c in family.untransformed_cells(used.parts[i + 1])
                ):
                    break
            bent = family.with_transforms(needed, used.parts[i + 1])
            families[i] = can.adapted(bent, used.parts[i + 1], used.weights)
        return replace(model, families=tuple(families))
