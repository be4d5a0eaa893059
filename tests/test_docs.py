"""The examples and the manual's code samples run."""

import re
import runpy

import pytest

from tests.marks import RESCUES
from tests.processes import ROOT

pytestmark = RESCUES

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]
EXAMPLES = {
    "boston_tutorial": ("fit_normal    test R2 0.8130", None),
    "batch_against_stochastic": ("SGD 1.", "descent.png"),
    "search": ("best R2 0.9", "search.png"),
    "text_classifier": ("accuracy 0.66 among 12 artists", None),
    "visits": ("by 1.18\nthe band holds 80% of prices", "band.png"),
    "stream_csv": ("area: 2e+03 for each unit", None),
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    line, picture = EXAMPLES[example.stem]
    assert line in capsys.readouterr().out
    assert [path.name for path in tmp_path.glob("*.png")] == [picture] * bool(picture)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_samples(page, tmp_path, monkeypatch):
    """A page's samples share their names, and each page ends with a model that fits its data."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for sample in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(sample, names)
    assert names["model"].score(names["X"], names["y"]) > 0.4
