"""The lesson as a page that a student steps through.

The engine runs every start that the page offers. Its script only draws what was computed.
"""

import itertools
import json
from typing import Any

import numpy as np
from markupsafe import Markup

from softcount.arrays import Floats
from softcount.fitting.trace import Round, Tracer
from softcount.present.lesson import Lesson, identification_blocks
from softcount.present.pages import markup, page
from softcount.present.plots.style import colour
from softcount.present.words import class_header
from softcount.present.working import Measurements, Tosses, Working

_FINE_ROUNDS = 3_000  # of all the starts together; beyond this, the page offers fewer
_SETTLED = 1e-7  # in log-likelihood; another start than the student's own stops here


def lesson_page(lesson: Lesson | Measurements, n_rounds: int) -> bytes:
    problem = lesson.problem()
    start, tracer = problem.pop("start"), Tracer(**problem)
    working = (
        lesson if isinstance(lesson, Working) else Tosses(lesson, class_header(tracer.classes))
    )
    theta = tracer.start(start)
    given = _run(tracer, working, theta, n_rounds, is_own=True)
    for fineness in (2, 1, 0):
        dials = working.dials(theta, fineness)
        values = [
            sorted({float(own), *(x for x in others if abs(x - own) > 1e-9 * abs(own))})
            for own, others in dials.values()
        ]
        if np.prod([len(each) for each in values]) * len(given) <= _FINE_ROUNDS:
            break
    chosen = tuple(float(own) for own, _ in dials.values())
    runs = [
        given
        if point == chosen
        else _run(tracer, working, working.dialled(theta, point), n_rounds, is_own=False)
        for point in itertools.product(*values)
    ]
    facts = working.facts()
    shades = [colour(1), colour(2), colour(0), *map(colour, range(3, len(theta)))]
    content = json.dumps(
        facts | {"names": working.names, "shades": shades, "dials": values, "runs": runs},
        ensure_ascii=False,
        separators=(",", ":"),
    )
    return page(
        "lesson.html",
        **facts,
        names=working.names,
        shades=shades,
        dials=[
            (name, each.index(own), len(each) - 1)
            for name, each, own in zip(dials, values, chosen, strict=True)
        ],
        data=Markup(content.replace("<", "\\u003c")),
        closing=markup(identification_blocks(lesson.problem())),
    )


def _run(
    tracer: Tracer, working: Working, theta: Floats, n_rounds: int, *, is_own: bool
) -> list[dict[str, Any]]:
    shown = []
    for taken in tracer.rounds(theta, n_rounds):
        is_settled = not is_own and taken.loglik - taken.previous_loglik < _SETTLED
        shown.append(working.shown(taken) | _heights(tracer, taken))
        shown[-1]["end"] = "fixed" if taken.is_fixed_point else "settled" if is_settled else ""
        if is_settled:
            break
    return shown


def _heights(tracer: Tracer, taken: Round) -> dict[str, Any]:
    """The curves are measured from the earlier log-likelihood, which keeps their digits."""
    places, *curves = tracer.along(taken)
    gains, bounds = (
        [float(f"{x:.4g}") for x in np.clip(curve - taken.previous_loglik, -1e9, 1e9)]
        for curve in curves
    )
    return {
        "before": [[float(f"{x:.8g}") for x in own] for own in taken.before],
        "after": [[float(f"{x:.8g}") for x in own] for own in taken.after],
        "logliks": [round(max(x, -1e9), 8) for x in (taken.previous_loglik, taken.loglik)],
        "places": places.tolist(),
        "gains": gains,
        "bounds": bounds,
    }
