"""What `python -m benchmarks --real` runs."""

import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

import fastsgd
from benchmarks import report
from benchmarks.real import fits, flaws, streams, tasks

METHOD = """
Tasks used for tuning: {counts}.
Each table is used raw and standardised, and each text in three forms. A result is *wrong* if its
held-out quality is over 0.15 below the exact solver's. A speed-up is a geometric mean over all
fits, rescued or not, each against scikit-learn's own. The benchmark stores every result as CSV.
The [method](performance.md#real-data) says how tasks, quality and times come about.
"""


def _section(title, frame):
    cells = frame.map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)
    return f"\n## {title}\n\n{report.table(cells.to_dict('records')) if len(frame) else 'None.'}\n"


def _measure(records, chosen, path, n_jobs=1):
    """Only what is not timed may take several jobs."""
    for task in (chosen[0], chosen[-1])[: 2 * (n_jobs == 1)]:  # dense and sparse rows compile apart
        _lines(records, task)
    found = Parallel(n_jobs)(delayed(_lines)(records, task) for task in tqdm(chosen, disable=None))
    results = pd.DataFrame([line for lines in found for line in lines])
    results.to_csv(path, index=False)
    return results


def _lines(records, task):
    with warnings.catch_warnings(action="ignore"):
        return list(records(task))


def main(folder, words, *packages):
    warnings.simplefilter("ignore")
    chosen = tasks.table_tasks(packages) if packages else tasks.table_tasks() + tasks.text_tasks()
    chosen = [task for task in chosen if words in f"{task.name} {task.form}"]
    kinds = Counter({task.name: task.kind for task in chosen}.values())
    text = report.heading("Real data", " --real")
    text += METHOD.format(counts=", ".join(f"{count} {kind}" for kind, count in kinds.items()))
    fastsgd.precompile(["float64"])  # a slow fit is timed only once
    held_out, defaults = None, partial(fits.records, stops=[False])
    if not (packages or words):
        held_out = _measure(
            defaults, tasks.table_tasks(tasks.HELD_OUT), Path(folder) / "held-out.csv"
        )
    tables = fits.tables(_measure(fits.records, chosen, Path(folder) / "fits.csv"), held_out)
    tables |= flaws.tables(_measure(flaws.records, chosen, Path(folder) / "flaws.csv", -1))
    more = [] if packages else [t for t in tasks.stream_tasks() if words in f"{t.name} {t.form}"]
    if long := [task for task in chosen if streams.suits(task)] + more:
        shuffled = _measure(streams.shuffled_records, long, Path(folder) / "streams.csv", -1)
        if racing := [task for task in long if task.form not in tasks.VECTORISERS]:
            tables |= streams.tables(
                shuffled,
                _measure(streams.file_order_records, racing, Path(folder) / "file-order.csv", -1),
            )
            streams.plot(Path(folder) / "streams.png")
    text += "".join(_section(*each) for each in tables.items())
    (Path(folder) / "real-data.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
