"""A fresh process, with and without numba's cache."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.speed.race import Field, Race

FIRST_FIT = (
    "import causalshrink as cs; cs.double_selection(**cs.simulate.many_controls().arguments).summary()"
)


def process(code, cold=False):
    def run():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)

    return Field({"ours": run})


RACES = [
    Race("Start Python and import causalshrink", partial(process, "import causalshrink"), limit=0.3),
    Race("First double selection, cache warm", partial(process, FIRST_FIT), limit=2),
    Race("First double selection ever", partial(process, FIRST_FIT, cold=True), limit=10),
]
