import itertools

import numpy as np
import pytest
from helpers import answers, blobs, codes, message, quiet_fit

import softcount as sc
from softcount.data.cases import Cases
from softcount.data.inputs import as_table
from softcount.fitting.choices import Choices
from softcount.fitting.identification import determined_parameters
from softcount.fitting.problem import set_up

RNG = np.random.default_rng(0)


def rank(data, k, families=None, **choices):
    chosen = Choices(families, **choices)
    problem = set_up(Cases.of(as_table(data), chosen.weighting), k, chosen)
    return determined_parameters(
        problem.model, problem.rows.collapsed()
    ), problem.model.n_parameters


@pytest.mark.parametrize("k", [2, 3, 5, 8])
def test_coins(k):
    for tosses in range(1, 2 * k + 1):
        heads = {"heads": RNG.integers(0, tosses + 1, 50)}
        assert rank(heads, k, sc.Binomial("heads", tosses)) == (min(tosses, 2 * k - 1), 2 * k - 1)


@pytest.mark.parametrize(("rolls", "determined"), [(1, 5), (2, 10), (3, 11)])
def test_two_dice(rolls, determined):
    faces = RNG.multinomial(rolls, [1 / 6] * 6, 200)
    assert rank(faces, 2, sc.Multinomial([f"x{j}" for j in range(6)])) == (determined, 11)


@pytest.mark.parametrize(
    ("levels", "k", "expected"),
    [
        ([2, 2, 2, 2], 3, (13, 14)),  # Goodman (1974): enough cells, yet not identified
        ([2, 2, 2], 2, (7, 7)),
        ([2] * 5, 4, (23, 23)),  # identified, though Kruskal's condition fails
        ([3, 3, 3], 4, (25, 27)),  # Strassen's hypersurface
        ([5, 6], 3, (3 * (5 + 6 - 3) - 1, 29)),  # a matrix of rank 3
        ([40], 2, (39, 79)),
    ],
)
def test_items(levels, k, expected):
    cells = np.array(list(itertools.product(*map(range, levels))))
    assert rank(cells, k, sc.Categorical([f"x{j}" for j in range(len(levels))])) == expected


def test_the_values_data_with_three_classes():
    with pytest.warns(sc.FitWarning, match="only 13 of the 14 parameters"):
        sc.fit(sc.example("values"), 3)


def test_one_row_of_three_tosses_is_enough_in_principle():
    data = {"heads": [0, 1] * 500 + [2], "tosses": [1] * 1000 + [3]}
    assert rank(data, 2, sc.Binomial("heads", "tosses")) == (3, 3)


def test_labels_identify():
    tosses = {"toss": list("HTHHTTHHTTH")}
    assert rank(tosses | {"known": [*"RRG", *[None] * 8]}, 2, labels="known") == (3, 3)
    assert rank(tosses | {"known": [*"RG", *[None] * 9]}, 3, labels="known") == (5, 5)
    assert rank(tosses | {"known": ["R", *[None] * 10]}, 3, labels="known") == (3, 5)


def test_gaps_that_leave_only_single_answers():
    data = {
        name: np.where(np.arange(400) % 6 == j, cells, np.nan)
        for j, (name, cells) in enumerate(answers().items())
    }
    assert rank(data, 2) == (6, 13)


def test_columns_never_observed_together():
    data, _ = blobs()
    half = np.arange(300) % 2 == 0
    fit = quiet_fit(
        {"x": np.where(half, data["x"], np.nan), "y": np.where(half, np.nan, data["y"])},
        2,
        covariance="full",
    )
    assert "only 9 of the 11" in message(fit, "not_identified")
    assert "never in the same row" in message(fit, "not_identified")


def test_a_question_that_one_class_was_never_asked():
    data, classes = blobs()
    data["why"] = np.where(classes == 2, np.nan, np.arange(300) % 2)
    assert "has a value in 'why'" in message(sc.fit(data, 3), "unobserved")
    fit = quiet_fit(data, 3, covariance="full")
    assert "Hardly any row of class 3 has a value in 'why'" in message(fit, "not_identified")


def test_a_wide_model_with_no_complete_row_takes_the_shortcut():
    cells = np.where(RNG.random((60, 2000)) < 0.1, np.nan, RNG.integers(0, 2, (60, 2000)))
    assert rank(cells, 3) == (6002, 6002)


def test_a_large_model_that_fails_the_shortcut_is_not_passed_in_silence():
    fit = quiet_fit({"word": np.arange(2000) % 900}, 2, families=sc.Categorical("word"), n_starts=1)
    assert "not_identified" in codes(fit)
