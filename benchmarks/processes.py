"""Comparisons that need other processes: start-up, and a Dask cluster."""

import atexit
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from sklearn import linear_model

import fastsgd
from benchmarks import tables
from benchmarks.contest import OURS, PEER, Case, Contest, Group

START_UP = Group("A script, from start to end", "scikit-learn")
DASK = Group("Dask, two workers", "scikit-learn's partial_fit on the same blocks, for 5 epochs")

SCRIPT = """
import numpy as np
from {library} import SGDRegressor
table = np.loadtxt({path!r}, delimiter=",", skiprows=2)
X, y = table[:, :-1], table[:, -1]
X = (X - X.mean(axis=0)) / X.std(axis=0)
print(SGDRegressor(random_state=0).fit(X, y).score(X, y))
"""


SERVING = """
import pickle, sys, numpy as np
with open(sys.argv[1], "rb") as file:
    print(pickle.load(file).predict(np.ones((1, 13)))[0])
"""


def run_script(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def start_up(is_cold):
    ours, theirs = (
        SCRIPT.format(library=library, path=str(tables.BOSTON))
        for library in ("fastsgd", "sklearn.linear_model")
    )

    def cold():
        with tempfile.TemporaryDirectory() as empty:
            return run_script(ours, NUMBA_CACHE_DIR=empty)

    sides = {
        OURS: cold if is_cold else partial(run_script, ours),
        PEER: partial(run_script, theirs),
    }
    return Contest(sides, float)


def serving():
    model = fastsgd.SGDRegressor(random_state=0).fit(*tables.real("boston", standardised=True))
    folder, sides = Path(tempfile.mkdtemp()), {}
    atexit.register(shutil.rmtree, folder)
    for side, own in {OURS: model, PEER: fastsgd.to_sklearn(model)}.items():
        (folder / side).write_bytes(pickle.dumps(own))
        sides[side] = partial(run_script, SERVING, folder / side)
    return Contest(sides, float)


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
    Case(START_UP, "import, fit and score Boston", partial(start_up, False)),
    Case(START_UP, "the same with an empty cache", partial(start_up, True)),
    Case(START_UP, "load a model and predict one row", serving),
    Case(DASK, "8,000,000 x 50 in 16 blocks", partial(on_cluster, 8_000_000, 50, 16)),
]
