"""What `python -m benchmarks --penalty` runs."""

import sys
import warnings
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import fastsgd
from benchmarks import report
from benchmarks.large import data
from benchmarks.penalty import choice, races
from benchmarks.real import tasks

SEARCHES = """\
20 alphas on 5 folds, and a refit, on one thread. The peers are `ElasticNetCV`,
`LogisticRegressionCV` and glum, at their default tolerances. Tables are standardised, and texts are
TF-IDF. Scores are those of the refitted model on its own rows: R², accuracy or D²."""
FITS = """\
One fit at a hundredth of the alpha that leaves no weight, on one thread. The peers are `Lasso` or
liblinear, and skglm if it is installed, each at the loosest tolerance that comes within 0.1% of our
objective. fastsgd's time includes its proof."""
SMALL = f"""\
On the raw tables and the texts of [real data](real-data.md), by its measure of held-out quality.
The peer has a scaler and the same loss, and is tuned on that measure by cross-validation. A fit
is near if it is at most {choice.NEAR} below the peer's."""
LARGE = """\
Softmax, on every core. The peer is a scaler and `LogisticRegression`, with the best of four values
of C on a fifth of the rows. One fit is fastsgd's under the chosen penalty."""


def _races(words):
    for title, (race, sources) in races.RACES.items():
        lines = []
        for name, load in sources.items():
            if words in f"{title}: {name}":
                X, y = load()
                with threadpool_limits(1):
                    lines.append({"data": "{}, {:,} x {:,}".format(name, *X.shape)} | race(X, y))
        yield title, SEARCHES if "searches" in title else FITS, lines


def _records(task):
    with warnings.catch_warnings(action="ignore"):
        return [*choice.records(task)]


def _choices(words):
    if words in (title := 'alpha="auto" on small data'):
        found = Parallel(-1)(map(delayed(_records), tasks.table_tasks() + tasks.text_tasks()))
        summary, worst = choice.tables(pd.DataFrame([line for own in found for line in own]))
        yield title, SMALL, summary
        yield "Its worst fits", SMALL, worst
    lines, title = [], 'alpha="auto" on large data'
    for name, source in data.sources("benchmark-results").items():
        try:
            if source.is_scaled and words in f"{title}: {name}":
                lines.append({"data": name} | choice.large(*source.load()))
        except data.Missing as error:
            print(f"{name} was left out: {error}.")
    yield title, LARGE, lines


def main(folder, words):
    warnings.simplefilter("ignore")
    fastsgd.precompile(["float64"], progress=False)
    fastsgd.precompile(["float32"], sparse=False, progress=False)
    text, last = report.heading("Choosing the penalty", " --penalty"), ""
    for results in _races(words), _choices(words):
        for title, method, lines in results:
            if lines:
                section = f"\n## {title}\n\n" + f"{method}\n\n" * (method != last)
                text, last = text + f"{section}{report.table(lines)}\n", method
                print(title, report.table(lines), sep="\n", flush=True)
    (Path(folder) / "penalty-results.md").write_text(text, encoding="utf-8")
    return int(not last)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
