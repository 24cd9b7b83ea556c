"""Every argument of every public function, given a wrong kind of value, works or raises one of our errors."""

import functools
import inspect
import warnings
import zlib
from operator import attrgetter
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from odd_data import AT_LENGTH, attempt
from test_odd_inputs import ESTIMATORS
from test_odd_prediction import PATHS, PREDICTORS, RULES

import causalshrink as cs

HUGE = 10**12
# To ask for this many of these is to ask for a long run.
PATIENCE = ("repeats", "replications")
ODD = [None, -1, 0, 1, 2.5, np.nan, np.inf, HUGE, True, "", "?", [], [None], ["x0", 1], {}, {"?": 1}]
ODD += [object(), np.zeros((2, 2, 2)), np.arange(3.0), pd.Series([], dtype=float), 1j]

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=["x0", "x1", "z", "d", "y"])
FRAME = FRAME.assign(d=FRAME.d + 3 * FRAME.z, y=FRAME.y + FRAME.x0, t=FRAME.d > 0, g=np.arange(60) // 5)
XY = {"X": FRAME[["x0", "x1"]], "y": FRAME.y}
LABELS = XY | {"y": FRAME.y > 0}
COUNTRY = {"areas": 5, "households": 24, "surveyed": 12, "p": 2}


def estimator_arguments(name):
    roles = {
        "outcome": "y",
        "treatment": "t" if name in ("ridge_att", "lasso_ate") else "d",
        "instruments": "z",
    }
    roles = {role: column for role, column in roles.items() if role not in ESTIMATORS[name][0]}
    return {"data": FRAME, "controls": ["x0", "x1"], **roles}


def training(name):
    return LABELS if name.lower().startswith("logistic") else XY


@functools.cache
def example(name):
    """An instance of a public class."""
    if name in PREDICTORS:
        return getattr(cs, name)(cs.CrossValidation(2)).fit(**training(name))
    if name == "RidgeAnalysis":
        return example("Ridge").analyze(**XY)
    maker, more = MAKERS[name]
    with warnings.catch_warnings(action="ignore", category=cs.CausalShrinkWarning):
        return getattr(cs, maker)(**FUNCTIONS[maker]() | more)


MAKERS = {
    "Result": ("post_lasso", {"keep": ["d", "z"]}),
    "RegressionResult": ("double_selection", {"cluster": "g"}),
    "IVResult": ("lasso_iv", {"cluster": "g"}),
    "ATTResult": ("ridge_att", {}),
    "AverageEffect": ("lasso_ate", {}),
    "LocalEffect": ("lasso_ate", {"instruments": FRAME.z > 0}),
    "PovertyMap": ("poverty_map", {}),
    "Path": ("lasso_path", {}),
    "Comparison": ("compare", {}),
    "Table": ("table", {}),
}
# Sound arguments for each function, and for each class that users construct.
FUNCTIONS = {
    **{name: functools.partial(estimator_arguments, name) for name in ESTIMATORS},
    **{name: functools.partial(training, name) for name in PATHS},
    **{name: lambda: {"penalty": 1.0} for name in PREDICTORS},
    **dict.fromkeys(RULES, dict),
    "GroupedFolds": lambda: {"groups": FRAME.g},
    "compare": lambda: XY | {"models": ["ols", cs.Lasso(1.0)], "folds": 2},
    "bias_variance": lambda: {
        "models": "ols",
        "X": XY["X"],
        "truth": lambda X: np.ones(len(X)),
        "replications": 2,
    },
    "poverty_map": lambda: cs.simulate.census(**COUNTRY).arguments | {"replications": 2},
    "table": lambda: {"results": [example("IVResult")]},
    "published": lambda: {"estimate": 1.0, "std_error": 0.5},
    "Raw": lambda: {"text": "β"},
    "plot.areas": lambda: {"result": example("PovertyMap")},
    "plot.balance": lambda: {"fit": example("ATTResult")},
    "plot.coefficients": lambda: {"results": example("IVResult")},
    "plot.confidence_set": lambda: {"fit": example("IVResult")},
    "plot.counterfactuals": lambda: {"fit": example("ATTResult")},
    "plot.cross_validation": lambda: {"model": example("Lasso")},
    "plot.geometry": lambda: XY,
    "plot.path": lambda: {"path": example("Path")},
    "plot.sensitivity": lambda: {"fit": example("RegressionResult")},
    "simulate.census": lambda: COUNTRY,
    "simulate.correlated_normals": lambda: {"n": 5, "p": 3},
    "simulate.gift_card": lambda: {"controls": 20, "treated": 5, "products": 9},
    "simulate.many_controls": lambda: {"p": 12},
    "simulate.many_instruments": dict,
    "simulate.treated_and_controls": dict,
}
# The records that `simulate` returns take no input, and the data sets are tested by the replications.
WITHOUT_INPUT = {"datasets", "simulate.Country", "simulate.Draw"}
REQUIRED = {"X": XY["X"], "beta": [1, 0], "path": "table.md"}


def public_names(module=cs, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType) and name not in WITHOUT_INPUT:
            yield from public_names(value, f"{name}.")
        elif callable(value) and not (isinstance(value, type) and issubclass(value, Exception)):
            yield prefix + name


def test_every_public_name_is_tried():
    assert set(public_names()) - WITHOUT_INPUT == {*FUNCTIONS, *MAKERS, "RidgeAnalysis"}


def use(name, /, **arguments):
    """Call a public name, and put what it returns to work."""
    if name.startswith("plot."):
        arguments.setdefault("ax", Figure().add_subplot())
    made = attrgetter(name)(cs)(**arguments)
    if name in PREDICTORS:
        return made.fit(**training(name)).coef_
    if name in RULES:
        rule = cs.CrossValidation(made) if name in ("GroupedFolds", "RollingOrigin") else made
        return (cs.Lasso if name == "Plugin" else cs.Ridge)(rule).fit(**XY).coef_
    if name in ("published", "Raw", "table"):
        options = {"published": {"results": made}, "Raw": {"results": example("Result"), "caption": made}}
        table = cs.table(**options[name]) if name in options else made
        return str(table), table.to_latex(), table.to_html(), table.to_markdown(), table.to_csv()
    return made.params if name in ESTIMATORS else getattr(made, "arguments", {}).get("outcome", made)


def try_odd_values(label, function, signature, sound):
    """In CI each argument gets one of the values, and at length all of them."""
    names = [name for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD]
    failures = []
    for name in names:
        for value in ODD if AT_LENGTH else [ODD[zlib.crc32(f"{label} {name}".encode()) % len(ODD)]]:
            if (name == "ax" and value is None) or (name in PATIENCE and value is HUGE):
                continue
            try:
                answer = attempt(function, **sound | {name: value})
                if isinstance(answer, np.ndarray | pd.Series) and answer.dtype == float:
                    assert not np.isnan(answer).any(), "NaN"
            except Exception as error:
                failures.append(f"{label}({name}={' '.join(repr(value).split())[:20]}): {error!r:.120}")
    return failures


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    sound = FUNCTIONS[name]()
    assert attempt(use, name, **sound) is not None
    signature = inspect.signature(attrgetter(name)(cs))
    failures = try_odd_values(name, functools.partial(use, name), signature, sound)
    assert not failures, "\n".join(failures)


# One class for each set of methods that the predictors share.
@pytest.mark.parametrize("name", [*MAKERS, "RidgeAnalysis", "Ridge", "LogisticLasso"])
def test_methods(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    instance, failures = example(name), []
    assert isinstance(instance, getattr(cs, name))
    for label, method in inspect.getmembers(instance, inspect.ismethod):
        if not label.startswith("_") and method.__module__.startswith("causalshrink"):
            signature, known = inspect.signature(method), REQUIRED | training(name) | {"draws": 200}
            sound = {each: known[each] for each in signature.parameters if each in known}
            attempt(method, **sound)
            failures += try_odd_values(f"{name}.{label}", method, signature, sound)
    assert not failures, "\n".join(failures)
