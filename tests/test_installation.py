"""The package installs into a fresh environment and works away from the checkout.

These need a package index, so they run only with `pytest -m installs`.
"""

import shutil
import subprocess
import sys

import pytest

from benchmarks.tables import BOSTON
from tests.processes import ROOT

pytestmark = pytest.mark.installs

FIT = """
import pathlib, sys, numpy as np, scipy.sparse as sp, fastsgd
package = pathlib.Path(fastsgd.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=2)
X, y = table[:, :-1], table[:, -1]
print(f"{getattr(fastsgd, sys.argv[2])().fit(X, y).score(X, y):.2f}")
"""


def uv(*arguments, cwd):
    subprocess.run([sys.executable, "-m", "uv", "-q", *map(str, arguments)], cwd=cwd, check=True)


def install_and_fit(folder, *arguments, model="LinearRegression"):
    """The default model compiles soonest."""
    uv("venv", "--python", sys.executable, "environment", cwd=folder)
    python = shutil.which(
        "python", path=folder / "environment" / ("Scripts" if sys.platform == "win32" else "bin")
    )
    uv("pip", "install", "--python", python, *arguments, cwd=folder)
    command = [python, "-I", "-c", FIT, BOSTON, model]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def test_a_built_wheel(tmp_path):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    assert install_and_fit(tmp_path, *tmp_path.glob("*.whl")) == "0.74"


@pytest.mark.thorough
def test_a_git_url(tmp_path):
    assert install_and_fit(tmp_path, f"fastsgd @ git+{ROOT.as_uri()}") == "0.74"


@pytest.mark.thorough
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest versions have no wheels for it")
def test_the_lowest_declared_versions(tmp_path):
    arguments = "--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", ROOT
    assert install_and_fit(tmp_path, *arguments, model="SGDRegressor") == "0.74"
