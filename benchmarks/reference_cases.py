"""Reads a folder of reference cases (cases.json and its data), for the tests and the benchmark."""

import json
from dataclasses import dataclass
from pathlib import Path

import softcount as sc

_FAMILIES = {
    "binomial": sc.Binomial,
    "categorical": sc.Categorical,
    "gaussian": sc.Gaussian,
    "multinomial": sc.Multinomial,
    "poisson": sc.Poisson,
    "regression": sc.Regression,
}


@dataclass
class Case:
    name: str
    path: Path
    k: int
    options: dict  # for sc.fit
    facts: dict  # the case as it is written


def load_cases(folder):
    cases = []
    for facts in json.loads((Path(folder) / "cases.json").read_text(encoding="utf-8")):
        blocks = [dict(block) for block in facts["families"]]
        options = {
            "families": [_FAMILIES[block.pop("family")](**block) for block in blocks],
            "weights": facts.get("weight"),
            "covariates": facts.get("covariates"),
            "labels": facts.get("labels"),
        }
        path = Path(folder) / facts["file"]
        cases.append(Case(facts["name"], path, facts["n_components"], options, facts))
    return cases


def _structured_options(kind, roles):
    items = roles.get("items")

    def rest(*named):
        return sc.Categorical([name for name in items if name not in named])

    match kind:
        case "multigroup_invariant":
            return {"families": rest(), "groups": roles["group"]}
        case "multigroup_free":
            return {"families": rest(), "groups": roles["group"], "varying": "all"}
        case "ordinal":
            return {"families": sc.Ordinal(items)}
        case "joint_pair":
            return {"families": [rest(*roles["pair"]), sc.Joint(roles["pair"])]}
        case "direct_effect":
            direct = sc.Categorical(roles["direct"], predictors=roles["covariate"])
            return {"families": [rest(roles["direct"]), direct], "covariates": roles["covariate"]}
        case "equal_items":
            equal = [[("each", name) for name in roles["equal"]]]
            return {"families": rest(), "equal": equal, "weights": roles.get("weight")}
        case "error_rates":  # the levels are 1 and 2
            errors = [
                (k, name, 2 - ideal)
                for k, pattern in enumerate(roles["ideal"], 1)
                for name, ideal in zip(items, pattern, strict=True)
            ]
            return {"families": rest(), "equal": [errors]}
        case "survey":
            design = {"strata": roles["stratum"], "cluster": roles["psu"]}
            return {"families": rest(), "sampling_weights": roles["sampling_weight"], **design}
        case "vlmr":
            return {"families": rest()}
        case "growth" | "growth_random_intercept":
            link = {"poisson": "log", "binary": "logit"}.get(roles.get("family"), "identity")
            random = {} if kind == "growth" else {"random": ["intercept"], "variance": "equal"}
            family = sc.Regression(roles["y"], roles["predictors"], link, **random)
            return {"families": family, "unit": roles["unit"]}
        case "markov_homogeneous" | "markov_per_step":
            transitions = "by_step" if kind == "markov_per_step" else "shared"
            return {
                "families": rest(),
                "unit": roles["unit"],
                "time": roles["time"],
                "transitions": transitions,
            }
        case "markov_series":
            family = sc.Poisson if roles["family"] == "poisson" else sc.Gaussian
            return {"families": family(roles["y"]), "time": roles["time"]}
        case "multilevel":
            return {
                "families": rest(),
                "unit": roles["cluster"],
                "unit_classes": roles["n_cluster_classes"],
            }
        case "dawid_skene":
            return {"families": sc.Ratings(roles["label"], roles["rater"]), "unit": roles["unit"]}
    raise ValueError(f"unknown kind of case: {kind}")


def load_structured_cases(folder):
    """Those with groups, constraints, designs, units or time."""
    cases = []
    for facts in json.loads((Path(folder) / "cases.json").read_text(encoding="utf-8")):
        options = _structured_options(facts["kind"], facts["roles"])
        path = Path(folder) / facts["file"]
        cases.append(Case(facts["name"], path, facts["n_components"], options, facts))
    return cases
