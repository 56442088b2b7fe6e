"""Which of some fits to recommend, and what the user must know of that choice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from softcount.errors import listing
from softcount.families.slots import Kind, of_kind
from softcount.fitting.record import Finding
from softcount.fitting.result import Fit

UNSOUND = {"not_identified", "degenerate"}
_USABLE = 5  # classes; a reader can keep this many in mind, however small their gains
_SUBSTANTIAL, _SUBSTANTIAL_IF_CLEAN = 0.03, 0.005  # of the criterion's whole fall so far


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit
    row: dict[str, Any]
    design_effect: float

    def score(self, criterion: str) -> float:
        """Uneven sampling weights inflate chance gains in the likelihood, by the design effect."""
        return float(self.row[criterion] + 2 * self.fit.loglik * (1 - 1 / self.design_effect))

    @property
    def is_clean(self) -> bool:
        """Whether gaps among measurements part its classes. Answers can be split without end."""
        is_measured = not of_kind(self.fit.model.slots, Kind.LEVEL, Kind.PROBABILITY).any()
        # With more parameters than rows, any classes look clean.
        return (
            is_measured and self.fit.n > self.fit.n_parameters and (self.row["entropy"] or 0) > 0.98
        )

    @property
    def is_sound(self) -> bool:
        return not UNSOUND & {finding.code for finding in self.fit.findings}


def has_levelled(candidates: list[Candidate], criterion: str, *, may_creep: bool) -> bool:
    """Whether an upward search can stop: the last few classes gained nothing, or little."""
    best = _best_sound(candidates, criterion) or candidates[0]
    k = (_knee(candidates, best, criterion) if may_creep else best).fit.n_components
    # Among many classes, one number's search may miss what the next one's finds.
    return candidates[-1].fit.n_components >= k + 2 + (may_creep and k >= _USABLE - 1)


def chosen(
    candidates: list[Candidate], criterion: str, n_known: int, *, may_step_back: bool
) -> tuple[Candidate | None, tuple[Finding, ...]]:
    """With `may_step_back`, a criterion that only creeps down gives way to where it began to."""
    lowest = _best(candidates, criterion)
    findings = list(_findings(candidates, lowest, criterion, n_known))
    if lowest is None or (knee := _knee(candidates, lowest, criterion)) is lowest:
        return lowest, tuple(findings)
    first, k = candidates[0].score(criterion), knee.fit.n_components
    share = (first - knee.score(criterion)) / (first - lowest.score(criterion))
    message = (
        f"{criterion.upper()} creeps down until {lowest.fit.n_components} classes, but "
        f"{share:.0%} of its fall is made by {k}. Later classes tend to refine the earlier ones' "
        f"shapes, so {k} {'are chosen' if may_step_back else 'may serve as well'}."
    )
    if may_step_back:
        findings = [
            finding for finding in findings if finding.code not in ("end_of_range", "overlap")
        ]
    return knee if may_step_back else lowest, (Finding("creeping", message), *findings)


def _knee(candidates: list[Candidate], lowest: Candidate, criterion: str) -> Candidate:
    """The last fit, up to the lowest, that is small or gains substantially on all before it."""
    knee, first = candidates[0], candidates[0].score(criterion)
    least, numbers = first, [candidate.fit.n_components for candidate in candidates]
    if len(set(numbers)) < len(numbers) or numbers[0] > _USABLE:
        return lowest
    for candidate in candidates[1 : candidates.index(lowest) + 1]:
        if candidate.is_sound and (score := candidate.score(criterion)) < least:
            share = _SUBSTANTIAL_IF_CLEAN if candidate.is_clean else _SUBSTANTIAL
            if candidate.fit.n_components <= _USABLE or least - score >= share * (first - score):
                knee = candidate
            least = score
    return knee if knee.is_sound and knee is not candidates[0] else lowest


def _best(candidates: list[Candidate], criterion: str) -> Candidate | None:
    best = _best_sound(candidates, criterion)
    return None if best and _unsound_rival(candidates, best, criterion) else best


def _unsound_rival(
    candidates: list[Candidate], best: Candidate, criterion: str
) -> Candidate | None:
    """A fit that beats one class, and would have been the first fitted of more."""
    if best.fit.n_components > 1:
        return None
    sound = [c.fit.n_components for c in candidates if c.is_sound and c.fit.n_components > 1]
    early = (c for c in candidates if 1 < c.fit.n_components <= min(sound, default=math.inf))
    return next((c for c in early if c.score(criterion) < best.score(criterion)), None)


def _best_sound(candidates: list[Candidate], criterion: str) -> Candidate | None:
    sound = (candidate for candidate in candidates if candidate.is_sound)
    return min(sound, key=lambda candidate: candidate.score(criterion), default=None)


def _findings(
    candidates: list[Candidate], best: Candidate | None, criterion: str, n_known: int
) -> Iterator[Finding]:
    sound = _best_sound(candidates, criterion)
    if sound and (rival := _unsound_rival(candidates, sound, criterion)):
        flaw = next(f for f in rival.fit.findings if f.code in UNSOUND)
        gain = sound.score(criterion) - rival.score(criterion)
        yield Finding(
            flaw.code,
            f"No number of classes can be recommended. One class does not describe these data, "
            f"since {rival.fit.n_components} lower {criterion.upper()} by {gain:,.1f}; but that "
            f"fit is not sound. {flaw.message}",
            flaw.column,
        )
        return
    if best is None:
        first = next(f for f in candidates[0].fit.findings if f.code in UNSOUND)
        yield Finding(first.code, f"No fit in this range is sound. Of the first: {first.message}")
        return
    k, numbers = best.fit.n_components, [candidate.fit.n_components for candidate in candidates]
    if k == max(numbers) or k == min(numbers) > max(n_known, 1):
        further = "more" if k == max(numbers) else "fewer"
        yield Finding(
            "end_of_range",
            f"The best number of classes, {k}, lies at the end of the range. Try {further} too.",
        )
    lower = [c for c in candidates if c.score(criterion) < best.score(criterion)]
    if lower:
        passed = sorted({candidate.fit.n_components for candidate in lower})
        reason = next(f.message for f in lower[0].fit.findings if f.code in UNSOUND)
        yield Finding(
            "passed_over",
            f"Fits with {listing(passed)} classes have a lower {criterion.upper()}, but are "
            f"degenerate or not identified. With {lower[0].fit.n_components}: {reason}",
        )
    lowest = min((c for c in candidates if c.is_sound), key=lambda c: c.row[criterion])
    by_bic = min((c for c in candidates if c.is_sound), key=lambda c: c.score("bic"))
    if criterion == "obic" and by_bic.fit.n_components > k:
        yield Finding(
            "overlap",
            f"BIC is lowest with {by_bic.fit.n_components} classes, but those overlap too much to "
            'count as groups. To describe the distribution closely, use criterion="bic".',
        )
    if lowest is not best:
        yield Finding(
            "design_effect",
            f"{criterion.upper()} is lowest with {lowest.fit.n_components} classes, but uneven "
            "sampling weights or clusters make it favour too many. The best fit was chosen with "
            "the "
            f"log-likelihood divided by the design effect, {best.design_effect:.2f}.",
        )
