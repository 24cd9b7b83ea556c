"""Peers that run in another process: R's glmnet, and adelie, which needs NumPy 1.

The environment variables BENCHMARK_RSCRIPT and BENCHMARK_ADELIE_PYTHON name their interpreters.
Each times its own call, so starting it and passing the data cost it nothing.
"""

import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.speed.race import Timed, best_time, stopped_after

_PATIENCE = 45

_R = """
if (!requireNamespace("glmnet", quietly = TRUE)) quit(status = 42)
suppressMessages({{library(glmnet); library(Matrix)}})
read <- function(name) readBin(name, "double", file.size(name) / 8)
{vectors}
x <- if (exists("indptr")) sparseMatrix(i = indices, p = indptr, x = values, dims = shape, index1 = FALSE) else matrix(values, shape[1])
times <- c()
while (length(times) < 2 || (sum(times) < 1.5 && length(times) < 30)) {{
  start <- Sys.time(); fit <- {call}; times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (times[1] > 1.5) break
}}
writeBin(c(min(times), as.numeric({output})), "output")
"""

_PYTHON = """
import time, numpy as np, adelie as ad
from scipy import sparse
{vectors}
shape = tuple(shape.astype(int))
if "indptr" in globals():
    x = sparse.csc_matrix((values, indices.astype(np.int32), indptr.astype(np.int32)), shape=shape)
else:
    x = values.reshape(shape, order="F")
times = []
while len(times) < 2 or (sum(times) < 1.5 and len(times) < 30):
    start = time.perf_counter(); fit = {call}; times.append(time.perf_counter() - start)
    if times[0] > 1.5: break
np.append(min(times), np.ravel({output})).tofile("output")
"""


def once_compiled(warm_up, call, patience=4) -> Timed:
    """Time a peer in this process after `warm_up` has made it compile. It is stopped after a few seconds."""
    warm_up()
    with stopped_after(patience):
        start, output = time.perf_counter(), call()
        first = Timed(time.perf_counter() - start, output)
    return first if first.seconds > 0.5 else best_time(call, budget=0.5)


def glmnet(call: str, output: str, x, **vectors) -> Timed:
    """Time the R expression `call`, which sees `x` and the vectors. `output` reads numbers from `fit`."""
    interpreter = os.environ.get("BENCHMARK_RSCRIPT") or shutil.which("Rscript")
    return _run(interpreter, _R, '{0} <- read("{0}")', call, output, x, vectors)


def glmnet_penalties(levels, l1_ratio, n, spread):
    """glmnet's lambda, as `alphas`, and its alpha, as `share`. It divides its ridge term by y's spread."""
    l1, l2 = l1_ratio / (2 * n), (1 - l1_ratio) * spread / n
    return {"alphas": levels * (l1 + l2), "share": l1 / (l1 + l2)}


def elastic_net(x, y, levels):
    """The entrant for glmnet's path at our levels, with l1_ratio=0.5."""
    call, penalties = (
        "glmnet(x, y, alpha = share, lambda = alphas)",
        glmnet_penalties(levels, 0.5, len(y), y.std()),
    )
    return partial(glmnet, call, "as.matrix(fit$beta)", x, y=y, **penalties)


def adelie(call: str, output: str, x, **vectors) -> Timed:
    """As `glmnet`, for a Python expression that sees adelie as `ad`."""
    return _run(
        os.environ.get("BENCHMARK_ADELIE_PYTHON"),
        _PYTHON,
        '{0} = np.fromfile("{0}")',
        call,
        output,
        x,
        vectors,
    )


def grpnet(x, model: str, output: str, **vectors):
    """The entrant for adelie's path over `alphas`, on columns that it scales by `sd`."""
    matrix = (
        "ad.matrix.standardize(ad.matrix.sparse(x))" if sparse.issparse(x) else "(x - x.mean(axis=0)) / sd"
    )
    call = f"ad.grpnet({matrix}, {model}, lmda_path=alphas, early_exit=False, progress_bar=False)"
    return partial(adelie, call, output, x, **vectors)


def _run(interpreter, template, reader, call, output, x, vectors) -> Timed:
    if not interpreter:
        raise ModuleNotFoundError
    if sparse.issparse(x):
        x = x.tocsc()
        vectors |= {"values": x.data, "indices": x.indices, "indptr": x.indptr}
    else:
        vectors["values"] = x.ravel(order="F")
    vectors["shape"] = x.shape
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label, vector in vectors.items():
            np.asarray(vector, dtype=float).tofile(folder / label)
        script = template.format(vectors="\n".join(map(reader.format, vectors)), call=call, output=output)
        (folder / "script").write_text(script)
        done = subprocess.run(
            [interpreter, "script"],
            cwd=folder,
            timeout=_PATIENCE,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode == 42:
            raise ModuleNotFoundError
        if done.returncode:
            raise RuntimeError(done.stderr)
        numbers = np.fromfile(folder / "output")
    return Timed(float(numbers[0]), numbers[1:])
