"""Peak memory, growth with size, and a file larger than the heap. Each fit has its own process."""

import json

import numpy as np
import pytest

from benchmarks.processes import run_script

WARM_UP = """
import json, resource, sys, time, tracemalloc, warnings
import numpy as np
from fastsgd import SGDRegressor
warnings.simplefilter("ignore")
for scale in 1, 100:
    X = scale * np.random.randn(100_000, 50)
    SGDRegressor().fit(X, X[:, 0] + np.random.randn(len(X))).predict(X)
"""
IN_MEMORY = """
generator = np.random.default_rng(0)
X = generator.standard_normal((int(sys.argv[1]), 50))
y = X[:, 0] + 0.5 * generator.standard_normal(len(X))
model, times = SGDRegressor(random_state=0), []
for _ in range(2):
    started = time.perf_counter()
    model.fit(X, y)
    times.append(time.perf_counter() - started)
tracemalloc.start()
model.fit(X, y)
peak = tracemalloc.get_traced_memory()[1]
print(json.dumps([min(times), model.n_iter_, peak, model.score(X, y)]))
"""
MAPPED = """
heap = 1024 * int(open("/proc/self/status").read().split("VmData:")[1].split()[0])
cap = heap + 2**28
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
X = np.load(sys.argv[1], mmap_mode="r")
y = X[:, 0] / X[:1000, 0].std() + 0.5 * np.random.default_rng(0).standard_normal(len(X))
started = time.perf_counter()
model = SGDRegressor(random_state=0, shuffle=sys.argv[2] == "True").fit(X, y)
print(json.dumps([time.perf_counter() - started, cap, model.rescued_, model.score(X, y)]))
"""


@pytest.mark.parametrize("n_rows", [1_000_000, 10_000_000])
def test_memory_beside_the_data(benchmark, n_rows):
    seconds, epochs, peak, score = json.loads(
        benchmark.pedantic(run_script, (WARM_UP + IN_MEMORY, n_rows))
    )
    benchmark.extra_info.update(
        table="Memory and growth",
        row={
            "data": f"{n_rows:,} x 50",
            "fit": f"{seconds:.2f} s",
            "epochs": epochs,
            "peak beyond X and y": f"{peak / n_rows:.1f} bytes a row",
            "R²": f"{score:.4f}",
        },
    )
    assert peak <= 24 * n_rows


@pytest.mark.parametrize(("scale", "shuffle"), [(1, True), (1, False), (100, True)])
def test_a_file_larger_than_the_heap(benchmark, tmp_path, scale, shuffle):
    path, generator = tmp_path / "X.npy", np.random.default_rng(1)
    X = np.lib.format.open_memmap(path, "w+", np.float64, (4_000_000, 100))
    for block in np.split(X, 40):
        block[:] = scale * generator.standard_normal(block.shape)
    output = benchmark.pedantic(run_script, (WARM_UP + MAPPED, path, shuffle))
    path.unlink()
    seconds, cap, rescued, score = json.loads(output)
    benchmark.extra_info.update(
        table="A memory-mapped file under a cap on the heap",
        row={
            "file": f"{X.nbytes / 1e9:.1f} GB",
            "heap cap": f"{cap / 1e9:.2f} GB",
            "shuffle": shuffle,
            "rescued": rescued,
            "fit": f"{seconds:.2f} s",
            "R²": f"{score:.4f}",
        },
    )
    assert X.nbytes > 3 * cap
    assert score > 0.79
