"""Slow, plain likelihoods from scipy.stats. They see a fit only through its parameter table."""

import numpy as np
from scipy import special, stats

import softcount as sc


def by_class(table):
    """A dict of (column, parameter) to estimate, for each class in order."""
    classes = {}
    for row in table.to_dicts():
        classes.setdefault(row["class"], {})[row["column"], row["parameter"]] = row["estimate"]
    return list(classes.values())


def covariance_matrix(values, columns):
    def entry(a, b):
        if a == b:
            return values[a, "variance"]
        return values.get((a, f"covariance({b})"), values.get((b, f"covariance({a})"), 0.0))

    return np.array([[entry(a, b) for b in columns] for a in columns])


def log_density(spec, values, row):
    seen = [name for name in spec.columns if not np.isnan(row[name])]
    cells = np.array([row[name] for name in seen])

    def each(parameter):
        return np.array([values[name, parameter] for name in seen])

    if not seen:
        return 0.0
    if isinstance(spec, sc.Ordinal):
        return sum(ordinal_log_chance(values, name, int(row[name])) for name in seen)
    if isinstance(spec, sc.Joint):
        a, b = spec.columns
        cells = {
            tuple(map(int, p.split(f" & {b}="))): v
            for (c, p), v in values.items()
            if c == a and "&" in p
        }
        return np.log(
            sum(
                v
                for at, v in cells.items()
                if not any(row[n] == 1 - x for n, x in zip((a, b), at, strict=True))
            )
        )
    if isinstance(spec, sc.Categorical) and spec.predictors:
        return sum(direct_log_chance(values, name, row, *spec.predictors) for name in seen)
    if isinstance(spec, sc.Categorical):
        return sum(np.log(values[name, str(int(row[name]))]) for name in seen)
    if isinstance(spec, sc.Regression):
        return regression_log_density(spec, values, row)
    if getattr(spec, "hurdle", False):
        if isinstance(spec, sc.Poisson):
            others = stats.poisson.logpmf(cells, each("rate")) - stats.poisson.logsf(
                0, each("rate")
            )
        else:
            others = stats.norm.logpdf(cells, each("mean"), np.sqrt(each("variance")))
        return np.where(cells == 0, np.log(each("zero")), np.log1p(-each("zero")) + others).sum()
    if isinstance(spec, sc.Poisson):
        return stats.poisson.logpmf(cells, each("rate")).sum()
    if isinstance(spec, sc.NegativeBinomial):
        size = 1 / each("dispersion")
        return stats.nbinom.logpmf(cells, size, size / (size + each("rate"))).sum()
    if isinstance(spec, sc.Binomial):
        trials = row[spec.trials] if isinstance(spec.trials, str) else spec.trials
        if isinstance(spec, sc.BetaBinomial) and each("dispersion").min() > 1e-7:
            shapes = np.array([each("probability"), 1 - each("probability")]) / each("dispersion")
            return stats.betabinom.logpmf(cells, trials, *shapes).sum()
        return stats.binom.logpmf(cells, trials, each("probability")).sum()
    if isinstance(spec, sc.DirichletMultinomial):
        shapes = each("probability") / values[spec.columns[0], "dispersion"]
        return (
            stats.dirichlet_multinomial.logpmf(cells, shapes, cells.sum()) if cells.any() else 0.0
        )
    if isinstance(spec, sc.Multinomial):
        chances = each("probability") / each("probability").sum()
        orders = special.gammaln(cells.sum() + 1) - special.gammaln(cells + 1).sum()
        return orders + special.xlogy(cells, chances).sum()
    if spec.transform:  # logarithms, of the columns that it names
        logged = [name in spec.transform for name in seen]
        plain = {(a, b.partition(" of ")[0]): v for (a, b), v in values.items() if " of " in b}
        values, cells = values | plain, np.where(logged, np.log(np.abs(cells)), cells)
        covariance = covariance_matrix(values, seen)
        return (
            stats.multivariate_normal.logpdf(cells, each("mean"), covariance) - cells[logged].sum()
        )
    mean, covariance = each("mean"), covariance_matrix(values, seen)
    if isinstance(spec, sc.StudentT):
        freedom = values[spec.columns[0], "degrees of freedom"]
        return stats.multivariate_t.logpdf(cells, mean, covariance, freedom)
    return stats.multivariate_normal.logpdf(cells, mean, covariance)


def ordinal_log_chance(values, name, level):
    steps = [
        v + values[name, "location"]
        for (c, p), v in values.items()
        if c == name and "intercept" in p
    ]
    return special.log_softmax(np.cumsum([0, *steps]))[level]


def direct_log_chance(values, name, row, predictor):
    """Of a 0 or 1. The row gives the predictor's mean among the rows with both."""
    odds = np.log(values[name, "1"] / values[name, "0"])
    if np.isnan(row[predictor]):
        odds += values[name, "missing predictor"]
    else:
        odds += values[name, f"coefficient({predictor})"] * (row[predictor] - row[f"centre {name}"])
    return stats.bernoulli.logpmf(row[name], special.expit(odds))


def regression_log_density(spec, values, row):
    (name,) = spec.columns
    predicted = values[name, "intercept"]
    for predictor, is_coded in spec.predictors.items():
        if np.isnan(row[predictor]):
            return 0.0
        if is_coded:
            predicted += values.get((name, f"coefficient({predictor}={row[predictor]})"), 0)
        else:
            predicted += values[name, f"coefficient({predictor})"] * row[predictor]
    if spec.link == "identity":
        return stats.norm.logpdf(row[name], predicted, np.sqrt(values[name, "variance"]))
    if spec.link == "log":
        return stats.poisson.logpmf(row[name], np.exp(predicted))
    return stats.bernoulli.logpmf(row[name], special.expit(predicted))


def log_joint(specs, table, data):
    rows = [dict(zip(data, cells, strict=True)) for cells in zip(*data.values(), strict=True)]
    classes = by_class(table)
    with np.errstate(divide="ignore"):
        return np.array(
            [
                [
                    np.log(values[None, "share"]) + sum(log_density(s, values, row) for s in specs)
                    for values in classes
                ]
                for row in rows
            ]
        )
