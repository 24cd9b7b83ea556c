"""Every fitting function through every form of input, and on designs that nothing was tuned to.

python -m benchmarks.interfaces [forms] [designs] [--match REGEX] [--scale FACTOR] [--cpu] [--alone]
"""

import argparse
import re
import subprocess
import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

import causalshrink as cs
from benchmarks.speed import designs, external
from benchmarks.speed.race import Timed, best_time, stopped_after

ROWS, GROUP_SIZE, FRAME_LIMIT = 2_000, 5, 1.3
PATIENCE = 10
"""A peer in this process is stopped once it has taken this many times as long as we did."""
SLOW = 0.25
"""A function that takes this many seconds at the usual size is spared most of the large runs."""
FRAMES = ("Frame", "Separate columns", "Mixed dtypes", "Nullable", "polars", "Arrow", "Text", "polars text")
LABELS = np.array(["east", "north", "south", "west"])
EXTERNAL = ("glmnet", "adelie")


def correlated(n, p=200):
    return designs.dense(n, p, 0.95)[0]


def polynomials(n):
    from sklearn.preprocessing import PolynomialFeatures

    return PolynomialFeatures(4, include_bias=False).fit_transform(
        np.random.default_rng(0).uniform(0, 2, (n, 6))
    )


def donohue_levitt(n):
    """The article's 600 rows; more rows repeat those."""
    from replications.donohue_levitt import build

    data, controls = build(cs.datasets.donohue_levitt(), "viol")
    x = data[controls].to_numpy()[np.arange(n) % len(data)]
    return np.ascontiguousarray(x[:, x.std(axis=0) > 0])


def survey_dummies(n):
    """Age, schooling and illnesses in the Medical Expenditure Panel Survey, alone and by sex and marriage."""
    from linearmodels.datasets import meps

    frame = meps.load()[["age", "educyr", "totchr", "female", "marry"]]
    dummies = pd.get_dummies(frame.sample(n, replace=True, random_state=0).astype(str)).to_numpy(dtype=float)
    crossed = np.hstack([dummies, dummies * dummies[:, -1:], dummies * dummies[:, -3:-2]])
    return np.ascontiguousarray(crossed[:, crossed.std(axis=0) > 0])


DESIGNS = {
    "Correlation 0.95": (correlated, ROWS),
    "Polynomials": (polynomials, ROWS),
    "Donohue–Levitt": (donohue_levitt, 600),
    "Real dummies": (survey_dummies, ROWS),
}


@dataclass(frozen=True)
class Case:
    """Simulated responses to some controls, which are `x` itself or what it names in `data`."""

    x: Any
    y: Any
    d: Any
    z: Any
    width: int
    data: Any = None

    @classmethod
    def on(cls, x):
        scaled = (x - x.mean(axis=0)) / x.std(axis=0)
        first, second = (designs.response(scaled, seed) for seed in (1, 2))
        z = np.random.default_rng(3).standard_normal((len(x), 3))
        d = first / first.std() + z.sum(axis=1) / 2
        return cls(x, d / 2 + second / second.std(), d, z, x.shape[1])

    @property
    def groups(self):
        return np.arange(self.width) // GROUP_SIZE

    @property
    def treated(self):
        return (self.d > 0.5) * 1.0

    @property
    def high(self):
        return (self.y > 0) * 1.0

    @cached_property
    def scaled(self):
        """Peers that do not standardise get this for free."""
        return np.asfortranarray((self.x - self.x.mean(axis=0)) / self.x.std(axis=0))

    def causal(self, estimator, **roles):
        return estimator(self.data, outcome=self.y, controls=self.x, **roles)

    def path(self, function, y, **options):
        formula = self.x if isinstance(self.x, str) else None
        return function(self.x if self.data is None else self.data, y, formula=formula, **options)

    def fit(self, model, y, **options):
        return self.path(lambda x, y, **given: model(**given).fit(x, y), y, **options)


def our_calls(case):
    """Each public function that fits one data set, with default settings."""
    d, z, y, high, groups = case.d, case.z, case.y, case.high, {"groups": case.groups}
    plain = ["Ridge", "Lasso", "ElasticNet", "AdaptiveLasso", "SqrtLasso", "SCAD", "Lars", "Dantzig"]
    families = [
        (["ols", "double_selection", "partialling_out"], partial(case.causal, treatment=d)),
        (["post_lasso"], case.causal),
        (["tsls", "lasso_iv", "ridge_iv"], partial(case.causal, treatment=d, instruments=z)),
        (["ridge_att", "lasso_ate"], partial(case.causal, treatment=case.treated)),
        (plain, partial(case.fit, y=y)),
        (["GroupLasso", "SparseGroupLasso"], partial(case.fit, y=y, **groups)),
        (["LogisticRidge", "LogisticLasso", "LogisticElasticNet"], partial(case.fit, y=high)),
        (["ridge_path", "lasso_path", "elastic_net_path", "lars_path", "compare"], partial(case.path, y=y)),
        (["group_lasso_path", "sparse_group_lasso_path"], partial(case.path, y=y, **groups)),
        (["logistic_path"], partial(case.path, y=high)),
    ]
    return {name: partial(call, getattr(cs, name)) for names, call in families for name in names}


def peer_calls(case):
    """Each function's fastest peer, if it has one, as (peer, call). glmnet and adelie get our penalties."""
    x, y, d, n = case.x, case.y, case.d, len(case.y)

    def alphas(name):
        return our_calls(case)[name]().penalties / (2 * n)

    def statsmodels():
        import statsmodels.api as sm

        return sm.OLS(y, np.column_stack([np.ones(n), d, x])).fit(cov_type="HC1").bse

    def pyfixest():
        import pyfixest

        frame = pd.DataFrame(np.column_stack([y, d, case.z, x])).add_prefix("v")
        return pyfixest.feols(f"v0 ~ {' + '.join(frame.columns[5:])} + [v1 ~ v2 + v3 + v4]", frame, "hetero")

    def hdmpy(method=None):
        import hdmpy

        return hdmpy.rlassoEffect(x, y, d, method=method) if method else hdmpy.rlasso(x, y)

    def scikit_learn(name, **options):
        from sklearn import linear_model

        peer = getattr(linear_model, name)
        scaled, centred = case.scaled, y - y.mean()
        return peer(**options).fit(scaled, centred) if name[0].isupper() else peer(scaled, centred, **options)

    def glmnet(call, path, y=y):
        return external.glmnet(call, "0", x, y=y, alphas=alphas(path))

    def elastic_net():
        return external.elastic_net(x, y, our_calls(case)["elastic_net_path"]().penalties)()

    def adelie():
        model = f"ad.glm.gaussian(y), groups=np.arange(0, {x.shape[1]}, {GROUP_SIZE})"
        return external.grpnet(x, model, "0", y=y, alphas=alphas("group_lasso_path"), sd=x.std(axis=0))()

    def cv_glmnet(name, l1_ratio):
        logit, levels = name.startswith("Logistic"), our_calls(case)[name]().curve_.penalties
        response, family = (case.high, "binomial") if logit else (y, "gaussian")
        call = f'cv.glmnet(x, y, family = "{family}", alpha = share, lambda = alphas, foldid = folds)'
        penalties = external.glmnet_penalties(levels, l1_ratio, n, 1 if logit else y.std())
        return external.glmnet(call, "0", x, y=response, folds=np.arange(n) % 10 + 1, **penalties)

    l1_ratios = {
        "Lasso": 1,
        "ElasticNet": 0.5,
        "LogisticRidge": 0,
        "LogisticLasso": 1,
        "LogisticElasticNet": 0.5,
    }
    binomial = 'glmnet(x, y, family = "binomial", lambda = alphas)'
    return {
        "ols": ("statsmodels", statsmodels),
        "double_selection": ("hdmpy", partial(hdmpy, "double selection")),
        "partialling_out": ("hdmpy", partial(hdmpy, "partialling out")),
        "post_lasso": ("hdmpy", hdmpy),
        "tsls": ("pyfixest", pyfixest),
        "ridge_iv": ("pyfixest's 2SLS", pyfixest),
        "Ridge": ("scikit-learn", partial(scikit_learn, "RidgeCV", alphas=np.geomspace(1e-2, 1e6, 100))),
        "Lars": ("scikit-learn", partial(scikit_learn, "LarsCV", cv=10)),
        **{name: ("glmnet", partial(cv_glmnet, name, l1_ratio)) for name, l1_ratio in l1_ratios.items()},
        "elastic_net_path": ("glmnet", elastic_net),
        "lasso_path": ("glmnet", partial(glmnet, "glmnet(x, y, lambda = alphas)", "lasso_path")),
        "lars_path": ("scikit-learn", partial(scikit_learn, "lars_path", Gram="auto")),
        "group_lasso_path": ("adelie", adelie),
        "logistic_path": ("glmnet", partial(glmnet, binomial, "logistic_path", case.high)),
    }


def with_factor(x):
    """The columns, and after them a dummy for each of the labels."""
    return np.hstack([x, np.eye(len(LABELS))[np.random.default_rng(0).integers(len(LABELS), size=len(x))]])


def forms(case):
    """The same numbers as people hold them. With mixed dtypes, the dummies are integers and booleans.

    The last columns must come from `with_factor`. Frames with text hold its labels in their place.
    """
    x = case.x
    frame = pd.DataFrame(x).add_prefix("x")
    separate = pd.DataFrame({name: frame[name].to_numpy(copy=True) for name in frame}, copy=False)
    binary = frame.columns[np.isin(x, [0, 1]).all(axis=0)]
    mixed = separate.astype({name: ("int64", "bool", "int8")[j % 3] for j, name in enumerate(binary)})
    arrays = {
        "C": x,
        "Fortran": np.asfortranarray(x),
        "float32": x.astype("float32"),
        "CSR": sparse.csr_array(x),
        "CSC": sparse.csc_array(x),
    }
    # Columns that lay side by side in memory would let polars hand them over without a copy.
    others = frame.astype("Float64"), pl.from_pandas(separate), pa.Table.from_pandas(separate)
    text = frame.iloc[:, : -len(LABELS)].assign(region=LABELS[x[:, -len(LABELS) :].argmax(axis=1)])
    polars_text = others[1][list(text)[:-1]].with_columns(pl.from_pandas(text["region"]))
    frames = dict(zip(FRAMES, (frame, separate, mixed, *others, text, polars_text), strict=True))
    return (
        {name: replace(case, x=array) for name, array in arrays.items()}
        | {
            name: replace(case, x=list(text if "text" in name.lower() else frame), data=data)
            for name, data in frames.items()
        }
        | {"Formula": replace(case, x=" + ".join(frame), data=frame)}
    )


def seconds(call, clock, budget=0.1):
    """The fastest of the runs that fit in the budget. A short first run may have loaded a kernel."""
    times = []
    while (sum(times) < budget and len(times) < 10) or (len(times) == 1 and times[0] < 0.3):
        with warnings.catch_warnings(record=True):
            start = clock()
            output = call()
            times.append(clock() - start)
        if isinstance(output, Timed):
            return output.seconds
    return min(times)


def against_peer(peer, call, ours, clock):
    """The peer's time as a multiple of ours."""
    limited = stopped_after(max(PATIENCE * ours, 0.3))(call)
    try:
        ratio = seconds(call if peer in EXTERNAL else limited, clock) / ours
    except subprocess.TimeoutExpired as error:
        return f"over {error.timeout:g} s" if peer in EXTERNAL else f"over {PATIENCE}×"
    except ModuleNotFoundError:
        return "missing"
    except Exception:
        return "fails"
    return f"{ratio:.1f}×" if ratio >= 1 else f"**{ratio:.1f}×**"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(caption, *cells):
    print(f"\n{caption}\n")
    print_row(*cells)
    print("|---" * len(cells) + "|")


def milliseconds(time):
    return f"{1000 * time:,.{int(time < 0.01)}f}"


def time_forms(name, cases, clock):
    """Seconds by form. A busy moment can look like a dear frame, so then every form is timed again."""
    times = dict.fromkeys(cases, np.inf)
    for _ in range(3):
        for form, case in cases.items():
            times[form] = min(times[form], seconds(our_calls(case)[name], clock))
        if max(times[form] for form in FRAMES) <= FRAME_LIMIT * times["C"]:
            break
    return times


def form_table(names, clock):
    def mixture(n):
        dummies = survey_dummies(n)
        return Case.on(with_factor(np.hstack([correlated(n, 30), dummies[:, dummies.sum(axis=0) >= 5]])))

    small, usual, large = (forms(mixture(n)) for n in (ROWS // 10, ROWS, 10 * ROWS))
    others = list(large)[1:]
    shapes = ["{:,} × {}".format(*cases["C"].x.shape) for cases in (small, large)]
    print_head(
        f"Real dummies beside 30 continuous columns. Milliseconds for a C-ordered array, a frame and a "
        f"formula at {shapes[0]}; then for the array at {shapes[1]}, with each other form as a multiple. "
        f"Bold marks a frame past {FRAME_LIMIT}, and † a slow function that got {ROWS:,} rows instead.",
        *("Function", "Small", "Large", *others),
    )
    for name in names:
        little = [seconds(our_calls(small[form])[name], clock, 0.05) for form in ("C", "Frame", "Formula")]
        slow = seconds(our_calls(usual["C"])[name], clock, 0.01) > SLOW
        times = time_forms(name, usual if slow else large, clock)
        ratios = {form: round(times[form] / times["C"], 1) for form in others}
        print_row(
            f"`{name}`",
            " / ".join(map(milliseconds, little)),
            milliseconds(times["C"]) + "†" * slow,
            *(
                f"**{ratio}**" if ratio > FRAME_LIMIT and form in FRAMES else str(ratio)
                for form, ratio in ratios.items()
            ),
        )


def design_table(names, clock, alone, scale):
    cases = {}
    for design, (make, n) in DESIGNS.items():
        try:
            usual, large = (Case.on(make(round(times * scale * n))) for times in (1, 10))
            cases["{}, {:,} × {}".format(design, *usual.x.shape)] = usual, large
        except cs.InputError as error:
            print(f"\n{design} is left out. {error}")
    print_head(
        "Each cell has our milliseconds; their growth with ten times the rows; and the peer's time as a "
        "multiple of ours, in bold where we lose. A slow function's growth is taken on the first design.",
        *("Function", "Peer", *cases),
    )
    passes = (
        [seconds(partial(np.matmul, case.y, case.x), clock) for case in pair] for pair in cases.values()
    )
    print_row("One pass, X'y", "", *(f"{1000 * one:.2f}; {ten / one:.1f}" for one, ten in passes))
    for name in names:
        cells, peer = [], ""
        for usual, large in cases.values():
            try:
                ours = seconds(our_calls(usual)[name], clock)
            except cs.IdentificationError:
                cells.append("too few rows")
                continue
            spared = cells and ours > SLOW
            cell = ["–" if spared else f"{seconds(our_calls(large)[name], clock) / ours:.1f}"]
            if not alone and name in (peers := peer_calls(usual)):
                peer, call = peers[name]
                if peer in EXTERNAL:  # These get the fastest of many more runs, so we do too.
                    ours = min(ours, best_time(our_calls(usual)[name], pause=0).seconds)
                cell.append(against_peer(peer, call, ours, clock))
            cells.append("; ".join([milliseconds(ours), *cell]))
        print_row(f"`{name}`", peer, *cells)


def poverty_sentence(clock):
    """`poverty_map` takes only frames, and two of them."""
    usual, large = (cs.simulate.census(areas=areas).arguments for areas in (20, 200))
    formula = usual | {"controls": " + ".join(usual["controls"])}
    cs.poverty_map(**formula, replications=2)
    times = [seconds(partial(cs.poverty_map, **given), clock) for given in (usual, formula, large)]
    print(
        f"\n`poverty_map` takes {milliseconds(times[0])} ms for {len(usual['census']):,} households, "
        f"{times[1] / times[0]:.1f} times that from a formula, and {times[2] / times[0]:.1f} times with ten "
        "times the areas."
    )


def warm_up(names, alone):
    """Compile and import everything, so that a single run is a fair time."""
    case = Case.on(with_factor(correlated(200, 30)))
    for name in names:
        for form in ("C", "Fortran", "CSR", "CSC"):
            our_calls(forms(case)[form])[name]()
        peer, call = peer_calls(case).get(name, (None, None))
        if not alone and peer not in (None, *EXTERNAL):
            against_peer(peer, call, 2, time.perf_counter)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="forms or designs; both by default")
    parser.add_argument("--match", default="", help="only functions whose name has this regular expression")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of the designs table")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    options = parser.parse_args()
    tables = options.tables or ["forms", "designs"]
    if unknown := set(tables) - {"forms", "designs"}:
        parser.error(f"there is no table {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter
    names = [name for name in our_calls(Case.on(correlated(200, 30))) if re.search(options.match, name)]
    warm_up(names, options.alone or "designs" not in tables)
    if "forms" in tables:
        form_table(names, clock)
    if "designs" in tables:
        design_table(names, clock, options.alone, options.scale)
        if re.search(options.match, "poverty_map"):
            poverty_sentence(clock)


if __name__ == "__main__":
    main()
