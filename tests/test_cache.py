"""The compile cache saves time, and whatever happens to it, never costs a right answer."""

import compileall
import shutil

import pytest

from fastsgd import SGDClassifier, SGDRegressor
from fastsgd._kernels.sgd.epochs import learn
from tests.marks import RESCUES
from tests.processes import ROOT, output_of, run_python, start_python

# Prints whether predictions are NumPy's, and whether anything was compiled for them. All kernels
# share one cache, and this one compiles soonest.
PREDICT = """
import sys, numpy as np, fastsgd
from numba.core import event

X, model = np.random.RandomState(0).randn(300, 9).astype(sys.argv[1]), fastsgd.SGDRegressor()
model.coef_, model.intercept_ = np.arange(9.0), np.ones(1)
with event.install_recorder("numba:compile") as compiled:
    predictions = model.predict(X)
print("right" if np.allclose(predictions, X @ model.coef_ + 1) else "wrong", end=" ")
print("compiled" if compiled.buffer else "cached")
"""

# Permissions would not stop the superuser.
READ_ONLY = """
import os, sys

def refuse(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def warm_copy(tmp_path_factory):
    """A copy of the package, after four cold processes have raced to fill its cache."""
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(
        ROOT / "fastsgd", folder / "fastsgd", ignore=shutil.ignore_patterns("__pycache__")
    )
    racers = [
        start_python(PREDICT, dtype, cwd=folder, NUMBA_CACHE_DIR="") for dtype in ("f4", "f8") * 2
    ]
    return folder, [output_of(racer) for racer in racers]


@pytest.fixture
def package(warm_copy, tmp_path):
    return shutil.copytree(warm_copy[0], tmp_path / "copy")


def predict_in(folder, dtype="f8", setup=""):
    return run_python(setup + PREDICT, dtype, cwd=folder, NUMBA_CACHE_DIR="")


def test_processes_that_start_cold_at_once_are_all_right(warm_copy):
    assert [output.split()[0] for output in warm_copy[1]] == ["right"] * 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_later_process_compiles_nothing(package, dtype):
    assert predict_in(package, dtype) == "right cached"


def test_an_edited_helper_is_never_stale(package):
    rows = package / "fastsgd" / "_kernels" / "rows.py"
    rows.write_text(rows.read_text("utf-8").replace("total += x *", "total -= x *"), "utf-8")
    assert predict_in(package) == "wrong compiled"


def test_code_for_a_processor_without_wide_vectors(package):
    environment = {"NUMBA_CACHE_DIR": "", "NUMBA_CPU_NAME": "generic"}
    assert run_python(PREDICT, "f4", cwd=package, **environment) == "right compiled"


def test_truncated_files_are_replaced(package):
    for path in package.rglob("predict_rows-*.kernel"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert [predict_in(package), predict_in(package)] == ["right compiled", "right cached"]


def test_no_writable_folder(package):
    shutil.rmtree(blocked := package / "fastsgd" / "__pycache__")
    blocked.touch()  # a file in a folder's place stops even the superuser
    folders = {"NUMBA_CACHE_DIR": "", "HOME": blocked, "XDG_CACHE_HOME": blocked}
    assert run_python(PREDICT, "f8", cwd=package, **folders) == "right compiled"


def test_a_filled_cache_that_is_read_only(package):
    assert predict_in(package, setup=READ_ONLY) == "right cached"


@pytest.mark.thorough
def test_a_frozen_application_that_is_unpacked_anew_for_each_run(package, tmp_path):
    shutil.rmtree(package / "fastsgd" / "__pycache__")
    compileall.compile_dir(package, stripdir=package, legacy=True, quiet=True)
    folders = {"NUMBA_CACHE_DIR": "", "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
    outputs = []
    for name in "first", "second":
        copy = shutil.copytree(package, tmp_path / name, ignore=shutil.ignore_patterns("*.py"))
        outputs += [
            run_python("import sys; sys.frozen = True" + PREDICT, "f8", cwd=copy, **folders)
        ]
    assert outputs == ["right compiled", "right cached"]


@pytest.mark.parametrize(("is_terminal", "counts"), [(True, ["1", "0"]), (False, ["0"])])
@pytest.mark.thorough
def test_one_line_tells_a_terminal_of_compilation(tmp_path, is_terminal, counts):
    script = f"""
    import io, sys, numpy as np, fastsgd

    sys.stderr = io.StringIO()
    sys.stderr.isatty = lambda: {is_terminal}
    model = fastsgd.SGDRegressor()
    model.coef_, model.intercept_ = np.ones(3), np.ones(1)
    model.predict(np.eye(3)), model.predict(np.eye(3, dtype="f4"))
    print(sys.stderr.getvalue().count("compiling"))
    """
    assert [run_python(script, NUMBA_CACHE_DIR=tmp_path) for _ in counts] == counts


@pytest.mark.thorough
def test_a_loader_that_shows_no_code(package):
    setup = "import fastsgd._kernels.rows as rows; rows.__loader__ = None"
    assert predict_in(package, setup=setup) == "right compiled"


@pytest.mark.thorough
def test_a_full_disk(package):
    pytest.importorskip("resource")
    shutil.rmtree(package / "fastsgd" / "__pycache__")
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert predict_in(package, setup=setup) == "right compiled"


def test_importing_compiles_nothing(tmp_path):
    script = """
    from numba.core import event
    with event.install_recorder("numba:compile") as compiled:
        import fastsgd
    print(len(compiled.buffer))
    """
    assert run_python(script, NUMBA_CACHE_DIR=tmp_path) == "0"


@RESCUES
def test_losses_schedules_and_numbers_share_one_compiled_loop(small):
    X, y = small
    SGDRegressor().fit(X, y)
    before = len(learn.signatures)
    for loss in SGDClassifier.loss_functions:
        for schedule in "constant", "optimal", "invscaling":
            SGDClassifier(loss, learning_rate=schedule, alpha=1, eta0=0.1, power_t=1).fit(X, y > 5)
    assert len(learn.signatures) == before


@pytest.mark.thorough
def test_after_precompile_ordinary_calls_compile_nothing():
    script = """
    import numpy as np, fastsgd
    from numba.core import event

    fastsgd.precompile(["float64"], sparse=False, progress=False)
    X = np.random.RandomState(0).randn(900, 9)
    with event.install_recorder("numba:compile") as compiled:
        model = fastsgd.SGDRegressor(penalty="elasticnet").fit(50 * X, X[:, 0])
        model.partial_fit(X, X[:, 0]).predict(X)
        fastsgd.SGDClassifier("log_loss").fit(X, X.argmax(axis=1)).predict_proba(X)
    print(len(compiled.buffer))
    """
    assert run_python(script) == "0"


@pytest.mark.thorough
def test_without_masked_loads_the_loop_is_right_and_has_none_for_llvm_to_scalarise(tmp_path):
    script = """
    import numpy as np, fastsgd
    from fastsgd._kernels.sgd.epochs import learn
    from sklearn import linear_model

    X = np.random.RandomState(0).randn(300, 9).astype("f4")
    ours, theirs = (
        library.SGDRegressor(random_state=0, max_iter=3, tol=None).fit(X, X.sum(axis=1)).coef_
        for library in (fastsgd, linear_model)
    )
    code = learn.inspect_llvm(learn.signatures[0])
    print(np.allclose(ours, theirs, 1e-4), "llvm.masked" in code, "<2 x double>" in code)
    """
    output = run_python(script, NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic")
    assert output == "True False True"


def test_ctrl_c_lets_a_compilation_finish(tmp_path):
    script = """
        import signal
        from numba.core import event
        from fastsgd._kernels.shuffle import permutation

        class Impatient(event.Listener):
            presses = [signal.SIGINT]

            def on_start(self, _):
                while self.presses:
                    signal.raise_signal(self.presses.pop())

            def on_end(self, _):
                pass

        try:
            with event.install_listener("numba:run_pass", Impatient()):
                permutation(5, 1)
        except KeyboardInterrupt:
            with event.install_recorder("numba:compile") as compiled:
                print(sorted(permutation(5, 1).tolist()), len(compiled.buffer))
    """
    assert run_python(script, NUMBA_CACHE_DIR=tmp_path) == "[0, 1, 2, 3, 4] 0"


def test_a_kernel_compiles_after_the_main_thread_has_ended(tmp_path):
    script = """
        import threading
        from fastsgd._kernels.shuffle import permutation

        def late():
            threading.main_thread().join()
            print(sorted(permutation(3, 1).tolist()))

        threading.Thread(target=late).start()
    """
    assert run_python(script, NUMBA_CACHE_DIR=tmp_path) == "[0, 1, 2]"
