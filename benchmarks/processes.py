"""Comparisons that need other processes: start-up, and a Dask cluster."""

import atexit
import os
import subprocess
import sys
import tempfile
from functools import partial

from sklearn import linear_model

import fastsgd
from benchmarks import tables
from benchmarks.contest import OURS, PEER, Case, Contest, Group

START_UP = Group("A script that imports and fits Boston", "scikit-learn")
DASK = Group("Dask, two workers", "scikit-learn's partial_fit on the same blocks, for 5 epochs")
COLD = "empty cache"

SCRIPT = """
import numpy as np
from {library} import SGDRegressor
table = np.loadtxt({path!r}, delimiter=",", skiprows=2)
X, y = table[:, :-1], table[:, -1]
X = (X - X.mean(axis=0)) / X.std(axis=0)
print(SGDRegressor(random_state=0).fit(X, y).score(X, y))
"""


def run_script(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def start_up():
    ours, theirs = (
        SCRIPT.format(library=library, path=str(tables.BOSTON))
        for library in ("fastsgd", "sklearn.linear_model")
    )

    def cold():
        with tempfile.TemporaryDirectory() as empty:
            return run_script(ours, NUMBA_CACHE_DIR=empty)

    return Contest(
        {OURS: partial(run_script, ours), PEER: partial(run_script, theirs), COLD: cold}, float
    )


def on_cluster(n_rows, n_columns, n_blocks):
    import dask.array as da
    from distributed import Client

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    atexit.register(client.close)
    generator, block_rows = da.random.default_rng(0), n_rows // n_blocks
    X = generator.standard_normal((n_rows, n_columns), chunks=(block_rows, n_columns)).persist()
    y = (
        X.sum(axis=1) / n_columns**0.5 + generator.normal(0, 0.5, n_rows, chunks=block_rows)
    ).persist()
    # The peer has its blocks in its own memory, and so pays nothing for transport.
    blocks = [(X.blocks[block].compute(), y.blocks[block].compute()) for block in range(n_blocks)]

    def stream():
        model = linear_model.SGDRegressor(random_state=0)
        for block in blocks * 5:
            model.partial_fit(*block)
        return model

    def quality(model):
        return sum(model.score(*block) for block in blocks) / n_blocks

    ours = partial(fastsgd.SGDRegressor(random_state=0, max_iter=5, tol=None).fit, X, y)
    return Contest({OURS: ours, PEER: stream}, quality, tolerance=0.0, at_least=True)


CASES = [
    Case(START_UP, "warm cache", start_up),
    Case(DASK, "8,000,000 x 50 in 16 blocks", partial(on_cluster, 8_000_000, 50, 16)),
]
