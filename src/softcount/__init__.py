"""Find hidden classes in data: finite mixtures and latent class analysis by EM.

import softcount as sc

print(sc.fit("survey.csv", 3))
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from softcount import display, forks  # noqa: F401  (forks must watch from now on)
from softcount._version import __version__
from softcount.errors import FitWarning, InputError

# Everything else is imported on first use, so that `import softcount` loads nothing heavy.
_NAMES = {
    "data.files": "example",
    "data.reading.file": "read",
    "estimators.bayesian": "BayesianGaussianMixture",
    "estimators.gaussian": "GaussianMixture",
    "estimators.mixture": "Mixture",
    "families.binomial": "Binomial",
    "families.categorical": "Categorical",
    "families.design": "Numeric",
    "families.gaussian.spec": "Gaussian",
    "families.joint": "Joint",
    "families.ordinal": "Ordinal",
    "inference.comparison": "Comparison compare",
    "inference.vuong": "VuongTest vlmr",
    "families.multinomial": "Multinomial",
    "families.overdispersed": "BetaBinomial DirichletMultinomial NegativeBinomial",
    "families.poisson": "Poisson",
    "families.ratings": "Ratings",
    "families.regression": "Regression",
    "families.student": "StudentT",
    "fitting.fit": "fit",
    "fitting.record": "Finding",
    "fitting.result": "Fit load",
    "fitting.trace": "Step steps",
    "inference.diagnostics": "Diagnosis diagnose",
    "inference.lrt": "LikelihoodRatioTest bootstrap_lrt",
    "inference.selection": "Selection select",
    "inference.three_step.analysis": "ThreeStep three_step",
    "inference.uncertainty": "odds_ratios standard_errors",
    "present.report": "export report",
    "priors.specs": "Beta Dirichlet DirichletProcess Gamma NormalInverseWishart",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

__all__ = [
    "BayesianGaussianMixture",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Comparison",
    "Diagnosis",
    "Dirichlet",
    "DirichletMultinomial",
    "DirichletProcess",
    "Finding",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "InputError",
    "Joint",
    "LikelihoodRatioTest",
    "Mixture",
    "Multinomial",
    "NegativeBinomial",
    "NormalInverseWishart",
    "Numeric",
    "Ordinal",
    "Poisson",
    "Ratings",
    "Regression",
    "Selection",
    "Step",
    "StudentT",
    "ThreeStep",
    "VuongTest",
    "__version__",
    "bootstrap_lrt",
    "compare",
    "diagnose",
    "example",
    "export",
    "fit",
    "load",
    "odds_ratios",
    "plot",
    "read",
    "report",
    "select",
    "standard_errors",
    "steps",
    "three_step",
    "vlmr",
]

if TYPE_CHECKING:
    from softcount import plot
    from softcount.data.files import example
    from softcount.data.reading.file import read
    from softcount.estimators.bayesian import BayesianGaussianMixture
    from softcount.estimators.gaussian import GaussianMixture
    from softcount.estimators.mixture import Mixture
    from softcount.families.binomial import Binomial
    from softcount.families.categorical import Categorical
    from softcount.families.design import Numeric
    from softcount.families.gaussian.spec import Gaussian
    from softcount.families.joint import Joint
    from softcount.families.multinomial import Multinomial
    from softcount.families.ordinal import Ordinal
    from softcount.families.overdispersed import (
        BetaBinomial,
        DirichletMultinomial,
        NegativeBinomial,
    )
    from softcount.families.poisson import Poisson
    from softcount.families.ratings import Ratings
    from softcount.families.regression import Regression
    from softcount.families.student import StudentT
    from softcount.fitting.fit import fit
    from softcount.fitting.record import Finding
    from softcount.fitting.result import Fit, load
    from softcount.fitting.trace import Step, steps
    from softcount.inference.comparison import Comparison, compare
    from softcount.inference.diagnostics import Diagnosis, diagnose
    from softcount.inference.lrt import LikelihoodRatioTest, bootstrap_lrt
    from softcount.inference.selection import Selection, select
    from softcount.inference.three_step.analysis import ThreeStep, three_step
    from softcount.inference.uncertainty import odds_ratios, standard_errors
    from softcount.inference.vuong import VuongTest, vlmr
    from softcount.present.report import export, report
    from softcount.priors.specs import (
        Beta,
        Dirichlet,
        DirichletProcess,
        Gamma,
        NormalInverseWishart,
    )
else:

    def __getattr__(name: str) -> object:
        if name == "plot":
            return import_module("softcount.plot")
        if name not in _HOMES:
            raise AttributeError(f"module 'softcount' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"softcount.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


def _presenting(function: str) -> Callable[[object], str]:
    return lambda result: getattr(import_module("softcount.present.results"), function)(result)


display.renderers.update(text=_presenting("text_of"), html=_presenting("html_of"))
