"""What the lesson's page says of coins, dice or numbers: its terms, starts and arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softcount.arrays import Floats
from softcount.families.gaussian.spec import Gaussian
from softcount.fitting.trace import Round, Tracer
from softcount.present.lesson import Lesson
from softcount.present.words import series

# The colours that the classic telling of the problem gives its tosses.
_CLASSIC: dict[tuple[int, ...], str] = {(1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1): "RRRRGGRRGGG"}
_WORKED = 4  # kinds of pick whose arithmetic is written out
_MOST_BARS = 60


def short(value: float) -> str:
    """Four decimals, less any zeros at the end."""
    return (
        f"{value:z.4f}".rstrip("0").rstrip(".")
        if 1e-3 <= abs(value) < 1e9 or not value
        else f"{value:.4g}"
    )


class Working(ABC):
    names: list[str]  # of the classes

    @abstractmethod
    def problem(self) -> dict[str, Any]:
        """The arguments of `fit` and `steps`."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """For the page: its title, the paragraphs that define its terms, and what it draws."""

    @abstractmethod
    def dials(self, theta: Floats, fineness: int) -> dict[str, tuple[float, list[float]]]:
        """The parts of a start that a student may change: each one's value, and some others."""

    @abstractmethod
    def dialled(self, theta: Floats, values: tuple[float, ...]) -> Floats: ...

    @abstractmethod
    def shown(self, taken: Round) -> dict[str, Any]:
        """A round's bars, and the lines of its E step and M step."""

    def _shares(self, taken: Round, k: int, symbol: str) -> str:
        sizes = taken.counts[:, 0]
        return f"{symbol} = {sizes[k]:.4f} / {short(float(sizes.sum()))} = {taken.after[k, 0]:.4f}"


class Tosses(Working):
    def __init__(self, lesson: Lesson, classes: list[str]) -> None:
        self._lesson, self.names = lesson, classes
        self._is_two_coins = len(lesson.faces) == len(classes) == 2
        if len(classes) == 2 and (lesson.labels is None or classes == ["R", "G"]):
            self.names = ["red", "green"]

    def problem(self) -> dict[str, Any]:
        return self._lesson.problem()

    def facts(self) -> dict[str, Any]:
        lesson, (first, *rest) = self._lesson, self.names
        things, n = "coins" if len(lesson.faces) == 2 else "dice", len(lesson.picks)
        story = [
            f"A hidden draw picks one of {len(self.names)} {things} ({series(self.names)}), and "
            f"we see only "
            "how it lands. If we knew which was picked each time, we could just count. So EM "
            "guesses, counts each pick in fractions, estimates from those soft counts as if they "
            "were real, and goes round again."
        ]
        if self._is_two_coins:
            story.append(
                f"Three numbers describe the game. π is the chance that the hidden draw picks "
                f"{first}. "
                f"p is the chance that {first} lands {lesson.faces[0]}, and q is the chance that "
                f"{rest[0]} does."
            )
        if lesson.labels is not None:
            n_known = n - lesson.labels.count(None)
            story.append(
                f"Here {n_known} of the {n} picks have a known label, and each of those counts "
                f"wholly for its own class."
            )
        is_three_coins = self._is_two_coins and lesson.is_single
        return {
            "title": "Three coins: EM, one round at a time"
            if is_three_coins
            else "EM, one round at a time",
            "story": story,
            "thing": "pick",
            "bars": lesson.picks[:_MOST_BARS],
            "unshown": max(n - _MOST_BARS, 0),
            "kinds": [self._kinds.index(row) for row in self._firsts[:_MOST_BARS]],
            "ridge": self._ridge() if is_three_coins else None,
        }

    @property
    def _firsts(self) -> list[int]:
        """For each pick that is drawn, the first that is like it."""
        lesson = self._lesson
        keys = list(
            zip(lesson.picks[:_MOST_BARS], lesson.labels or [None] * _MOST_BARS, strict=False)
        )
        return [keys.index(key) for key in keys]

    @property
    def _kinds(self) -> list[int]:
        return sorted(set(self._firsts))

    def _ridge(self) -> dict[str, Any] | None:
        lesson = self._lesson
        is_heads = tuple(int(pick == lesson.faces[0]) for pick in lesson.picks)
        if not 0 < sum(is_heads) < len(is_heads):
            return None
        story = (
            f"One toss a pick reveals only the overall chance of {lesson.faces[0]}: πp + (1−π)q = "
            f"{sum(is_heads)}/{len(is_heads)}. Every shaded point meets that with some π, and fits "
            "the tosses exactly as well as any other. "
        )
        known = None
        if lesson.labels is not None:
            story += "The labels tell those points apart, so here they decide where EM ends."
        else:
            story += (
                "EM stops at whichever it reaches first. Move the start, and watch where it lands."
            )
            if colours := _CLASSIC.get(is_heads):
                problem = replace(lesson, labels=list(colours)).problem()
                start, tracer = problem.pop("start"), Tracer(**problem)
                known = (
                    next(tracer.rounds(tracer.start(start), 1)).after.ravel()[[0, 1, 4]].tolist()
                )
                story += (
                    f" Had we seen the classic colours, {colours}, counting would give the diamond."
                )
        return {"heads": float(np.mean(is_heads)), "known": known, "story": story}

    def dials(self, theta: Floats, fineness: int) -> dict[str, tuple[float, list[float]]]:
        if not self._is_two_coins:
            return {}
        shares = ([], [0.2, 0.8], [0.1, 0.3, 0.5, 0.7, 0.9])[fineness]
        chances = ([0.2, 0.8], [0.1, 0.5, 0.9], [i / 10 for i in range(1, 10)])[fineness]
        return {
            "π": (theta[0, 0], shares),
            "p": (theta[0, 1], chances),
            "q": (theta[1, 1], chances),
        }

    def dialled(self, theta: Floats, values: tuple[float, ...]) -> Floats:
        share, p, q = values
        return np.array([[share, p, 1 - p], [1 - share, q, 1 - q]])

    def shown(self, taken: Round) -> dict[str, Any]:
        kinds, chances = self._kinds, np.exp(taken.log_posterior)
        return {
            "bars": chances[kinds].round(4).tolist(),
            "e": [self._bayes(taken.before, row, chances[row, 0]) for row in kinds[:_WORKED]],
            "m": list(self._ratios(taken)),
        }

    def _bayes(self, theta: Floats, row: int, chance: float) -> str:
        lesson = self._lesson
        pick = lesson.picks[row]
        if lesson.labels and (label := lesson.labels[row]):
            return f"{pick}, known to be {label}: {chance:.4f}"
        times = [(j, pick.count(face)) for j, face in enumerate(lesson.faces, 1) if face in pick]
        terms = [
            "×".join([short(own[0]), *(short(own[j]) + f"^{n}" * (n > 1) for j, n in times)])
            for own in theta
        ]
        return f"{pick}: {terms[0]} / ({' + '.join(terms)}) = {chance:.4f}"

    def _ratios(self, taken: Round) -> Iterator[str]:
        faces, counts = self._lesson.faces, taken.counts
        for k, name in enumerate(self.names[:1] if self._is_two_coins else self.names):
            yield self._shares(taken, k, "π" if self._is_two_coins else f"share of {name}")
        for k, name in enumerate(self.names):
            total = counts[k, 1 : 1 + len(faces)].sum()
            for j, face in enumerate(faces[:1] if len(faces) == 2 else faces, 1):
                symbol = "pq"[k] if self._is_two_coins else f"{name}'s chance of {face}"
                yield f"{symbol} = {counts[k, j]:.4f} / {total:.4f} = {taken.after[k, j]:.4f}"


@dataclass
class Measurements(Working):
    values: Floats
    column: str
    means: list[float]  # to start from

    def __post_init__(self) -> None:
        self.names = [f"class {k + 1}" for k in range(len(self.means))]

    def problem(self) -> dict[str, Any]:
        k, variance = len(self.means), float(self.values.var())
        return {
            "data": {self.column: self.values},
            "n_components": k,
            "families": Gaussian(self.column),
            "start": {self.column: {"mean": self.means, "variance": [variance / k] * k}},
        }

    @property
    def examples(self) -> list[int]:
        """Rows from across the range."""
        order = np.argsort(self.values, kind="stable")
        return list(
            dict.fromkeys(order[np.linspace(0, len(order) - 1, 24).round().astype(int)].tolist())
        )

    def facts(self) -> dict[str, Any]:
        n_bins = int(np.clip(np.sqrt(len(self.values)) * 1.6, 6, 40))
        heights, edges = np.histogram(self.values, n_bins, density=True)
        return {
            "title": "From coins to Gaussians: EM, one round at a time",
            "story": [
                f"A hidden draw picks one of {len(self.names)} bell curves, and we see only the "
                f"value of "
                f"{self.column} that it gives. It is the game of the three coins, with a curve in "
                f"place of each "
                "coin: EM guesses, shares each value among the curves, fits each curve to its soft "
                "counts, and goes round again.",
                "Each curve has three numbers. Its share is the chance that the hidden draw picks "
                "it. "
                "Its mean is where it is centred, and its variance is how widely it spreads.",
            ],
            "thing": "value",
            "bars": [f"{self.values[row]:.3g}" for row in self.examples],
            "unshown": len(self.values) - len(self.examples),
            "kinds": list(range(len(self.examples))),
            "histogram": {
                "heights": heights.tolist(),
                "edges": edges.tolist(),
                "column": self.column,
            },
        }

    def dials(self, theta: Floats, fineness: int) -> dict[str, tuple[float, list[float]]]:
        others = [
            float(f"{x:.6g}")
            for x in np.linspace(self.values.min(), self.values.max(), 2 + fineness)
        ]
        return {f"mean {k + 1}": (theta[k, 1], others) for k in range(min(len(theta), 2))}

    def dialled(self, theta: Floats, values: tuple[float, ...]) -> Floats:
        theta = theta.copy()
        theta[: len(values), 1] = values
        return theta

    def shown(self, taken: Round) -> dict[str, Any]:
        rows, chances = self.examples, np.exp(taken.log_posterior)
        shares, means, variances = taken.before.T
        lines = []
        for row in rows[len(rows) // 6 :: max(len(rows) // 3, 1)]:
            heights = np.exp(-((self.values[row] - means) ** 2) / variances / 2) / np.sqrt(
                2 * np.pi * variances
            )
            terms = [f"{short(a)}×{short(b)}" for a, b in zip(shares, heights, strict=True)]
            lines.append(
                f"{short(self.values[row])}: {terms[0]} / ({' + '.join(terms)}) = "
                f"{chances[row, 0]:.4f}"
            )
        ratios = []
        for k, (name, (_, mean, variance)) in enumerate(zip(self.names, taken.after, strict=True)):
            size = taken.counts[k, 0]
            ratios += [self._shares(taken, k, f"share of {name}")]
            ratios += [
                f"its {what} = {short(size * x)} / {size:.4f} = {short(x)}"
                for what, x in (("mean", mean), ("variance", variance))
            ]
        return {"bars": chances[rows].round(4).tolist(), "e": lines, "m": ratios}
