"""The installed scikit-learn's own SGD tests, run on our classes."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

_WHOLE_MESSAGE = "matches a whole message, of which ours keeps the opening phrase"
EXPECTED_FAILURES = {
    "test_plain_has_no_average_attr": "reads the private _average_coef and _standard_coef",
    "test_validation_mask_correctly_subsets": "patches the private _ValidationScoreCallback",
    "test_tol_parameter": _WHOLE_MESSAGE,
    "test_underflow_or_overflow": _WHOLE_MESSAGE,
    "test_partial_fit_weight_class_balanced": _WHOLE_MESSAGE,
    "test_sgd_error_on_zero_validation_weight": _WHOLE_MESSAGE,
    "test_large_regularization[l2]": "is rescued, and the optimum's weights are 1e-5, not zero",
    "test_input_format[SGDRegressor]": "expects a 2-D y to be refused; it is a multi-output fit",
    "test_input_format[SparseSGDRegressor]": "expects a 2-D y to be refused",
}


def test_scikit_learns_suite(tmp_path):
    report = tmp_path / "report.xml"
    command = (
        "-m pytest -q -p tests.swap_plugin -p no:cacheprovider -W ignore::fastsgd.RescueWarning"
    )
    suite = "--pyargs sklearn.linear_model.tests.test_sgd"
    output = subprocess.run(
        [sys.executable, *command.split(), *suite.split(), f"--junitxml={report}"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    ).stdout
    cases = list(ElementTree.parse(report).iter("testcase"))
    failed = {
        case.get("name") for case in cases if {"failure", "error"} & {part.tag for part in case}
    }
    assert len(cases) > 200
    assert {name if name in EXPECTED_FAILURES else name.split("[")[0] for name in failed} == set(
        EXPECTED_FAILURES
    ), output
