"""The three coins, and two dice."""

import numpy as np
import pytest
from helpers import codes, estimates, quiet_fit
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc

TOSSES = {"toss": list("HTHHTTHHTTH")}
START = {"shares": [0.5, 0.5], "toss": {"H": [0.8, 0.3]}}


def test_known_colours_are_just_counting():
    fit = sc.fit(TOSSES | {"colour": list("RRRRGGRRGGG")}, 2, labels="colour")
    assert fit.classes == ("R", "G")
    assert fit.shares == pytest.approx([6 / 11, 5 / 11], abs=1e-14)
    assert estimates(fit, "toss", "H") == pytest.approx([5 / 6, 1 / 5], abs=1e-14)
    assert fit.converged


def test_the_first_round_and_the_fixed_point():
    first, second = sc.steps(TOSSES, 2, start=START)
    assert first.responsibilities[:2, 0] == pytest.approx([8 / 11, 2 / 9])
    assert first.soft_counts["count"][:2].to_list() == pytest.approx([5.4747, 4.3636], abs=5e-5)
    assert first.shares[0] == pytest.approx(0.4977, abs=5e-5)
    assert estimates(first, "toss", "H") == pytest.approx([0.7970, 0.2962], abs=5e-5)
    assert (first.is_fixed_point, second.is_fixed_point) == (False, True)
    assert second.loglik == pytest.approx(6 * np.log(6 / 11) + 5 * np.log(5 / 11))


def test_fit_keeps_the_start_and_says_that_it_is_not_identified():
    with pytest.warns(sc.FitWarning, match=r"1 of the 3 parameters, namely πp \+ \(1−π\)q = 6/11"):
        fit = sc.fit(TOSSES, 2, start=START)
    assert fit.shares[0] == pytest.approx(0.4977, abs=5e-5)
    assert "three or more tosses" in fit.findings[0].message
    assert "known labels" in fit.findings[0].message


@given(*[st.floats(0.001, 0.999)] * 3)
def test_one_step_from_anywhere_matches_the_share_of_heads(share, p, q):
    step = next(sc.steps(TOSSES, 2, start={"shares": [share, 1 - share], "toss": {"H": [p, q]}}))
    assert step.shares @ estimates(step, "toss", "H") == pytest.approx(6 / 11, abs=1e-7)


def test_the_bound_lies_between_the_likelihoods_and_is_jensens():
    taken = list(sc.steps(sc.example("iris"), 3, max_iter=8, random_state=3))
    assert all(s.previous_loglik < s.lower_bound + 1e-9 < s.loglik + 2e-9 for s in taken)
    step = next(sc.steps(TOSSES, 2, start={"shares": [0.9, 0.1], "toss": {"H": [0.1, 0.6]}}))
    chances = np.array([estimates(step, "toss", toss) for toss in TOSSES["toss"]])
    weights = step.responsibilities
    assert step.lower_bound == pytest.approx(
        (weights * np.log(step.shares * chances / weights)).sum()
    )


def test_steps_and_fit_are_one_engine():
    start = {"Petal.Length": {"mean": [1, 4, 6]}}
    *_, last = sc.steps(sc.example("iris"), 3, start=start, max_iter=7)
    fit = quiet_fit(sc.example("iris"), 3, start=start, max_iter=7, tol=0, accelerate=False)
    assert fit.parameters()["estimate"].to_list() == pytest.approx(
        last.parameters["estimate"].to_list()
    )


def test_two_dice_are_recovered_from_rows_of_ten_rolls():
    rng = np.random.default_rng(0)
    dice = np.array([[1 / 6] * 6, [0.05, 0.05, 0.1, 0.1, 0.2, 0.5]])
    rolls = rng.multinomial(10, dice[(rng.random(20_000) < 0.3).astype(int)])
    fit = sc.fit(rolls, 2, families=[sc.Multinomial([f"x{j}" for j in range(6)])])
    assert (fit.n_parameters, codes(fit)) == (11, set())
    assert fit.theta == pytest.approx(np.c_[[0.7, 0.3], dice], abs=0.015)


@pytest.mark.parametrize(
    "tosses", ["HTHHTTHHTTH", "10110011001", "正反正正反反正正反反正", "h,t,h,h,t,t,h,h,t,t,h"]
)
def test_trace(softcount, tosses):
    code, out, _ = softcount("trace", tosses, "--start", "0.5,0.8,0.3")
    assert code == 0
    for shown in ("0.7273", "0.2222", "5.4747", "4.3636", "π = 0.4977, p = 0.7970, q = 0.2962"):
        assert shown in out
    assert "πp + (1−π)q = 0.5455 = 6/11" in out
    assert out.index("Round 2") < out.index("fixed point")
    assert "Round 3" not in out


def test_trace_with_labels_dice_groups_and_one_face(softcount):
    out = softcount("trace", "HTHHTTHHTTH", "--labels", "RRRRGGRRGGG")[1]
    assert "π = 6/11 = 0.5455, p = 5/6 = 0.8333, q = 1/5 = 0.2000" in out
    assert "only 5 of the 11" in softcount("trace", "1626536641")[1]
    assert "not_identified" not in softcount("trace", "HHH HHT TTT TTH HHH TTT", "--rounds", 3)[1]
    assert "p = 1.0000, q = 1.0000" in softcount("trace", "HHHH")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["HTXH"], "Toss 3 is 'X'"),
        (["HTH", "--labels", "RG"], "2 labels for 3 picks"),
        (["HTH", "--start", "0.5,0.8"], "needs 3 numbers"),
        (["HTH", "--start", "0.5,1.8,0.3"], "from 0 to 1"),
        (["HTH", "--start", "0.5,nan,0.3"], "from 0 to 1"),
        ([" "], "no tosses"),
    ],
)
def test_trace_refuses(softcount, arguments, cause):
    code, out, err = softcount("trace", *arguments)
    assert (code, out) == (2, "")
    assert cause in err
