"""Tables, a plot and a regression check, from pytest-benchmark's results."""

from collections import defaultdict
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.contest import ONE_THREAD, OURS, PEER

ALLOWED_SLOWDOWN = 1.5  # ratios vary by about a third between runs


def collect(benchmarks):
    """({group: {case: {side: measurement}}}, {title: rows}): timed cases, and other tables."""
    groups, tables = defaultdict(lambda: defaultdict(dict)), defaultdict(list)
    for benchmark in benchmarks:
        info = benchmark["extra_info"]
        if "table" in info:
            tables[info["table"]].append(info["row"])
        elif info:
            groups[info["group"]][info["case"]][info["side"]] = {
                **info,
                "seconds": benchmark["stats"]["min"],
            }
    return groups, tables


def _peer(sides):
    return min(
        (side for name, side in sides.items() if name.startswith(PEER)),
        key=lambda side: side["seconds"],
    )


def speed_up(sides, side=OURS):
    return _peer(sides)["seconds"] / sides[side]["seconds"]


def ratios(groups):
    return {
        group: {name: speed_up(sides) for name, sides in cases.items()}
        for group, cases in groups.items()
    }


def _duration(seconds):
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s)
    return f"{seconds / size:.3g} {unit}"


def _times(ratio):
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def _row(name, sides):
    ours, peer = sides[OURS], _peer(sides)
    row = {
        "case": name + " (rescued)" * ours["rescued"],
        "fastsgd": _duration(ours["seconds"]),
        "peer": _duration(peer["seconds"]),
        "speed-up": _times(speed_up(sides)),
        "score": f"{ours['quality']:.6f}",
        "peer's score": f"{peer['quality']:.6f}"
        if peer["quality"] > -10
        else f"{peer['quality']:.1e}",
    }
    for side, measured in sides.items():
        if side == ONE_THREAD:
            row[side] = _times(speed_up(sides, side))
        elif side.startswith("one pass"):
            row["epoch / pass"] = f"{ours['seconds'] / measured['seconds']:.2f}"
        elif side != OURS and (side != PEER or any(name.startswith("peer:") for name in sides)):
            row["Gram solve" if side == PEER else side.removeprefix("peer: ")] = _duration(
                measured["seconds"]
            )
    return row


def _markdown(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([str(row.get(heading, "")) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def markdown(groups, tables):
    sections = []
    for title, cases in groups.items():
        about = next(iter(cases.values()))[OURS]
        summary = f"Peer: {about['peer']}. Target: {about['target']}."
        plain = [speed_up(sides) for sides in cases.values() if not sides[OURS]["rescued"]]
        if len(plain) > 2:
            summary += (
                f" Geometric mean {_times(geometric_mean(plain))}, lowest {_times(min(plain))}."
            )
        sections.append(
            f"## {title}\n\n{summary}\n\n{_markdown([_row(*case) for case in cases.items()])}"
        )
    sections += [f"## {title}\n\n{_markdown(rows)}" for title, rows in tables.items()]
    return "\n\n".join(sections) + "\n"


def plot(groups, path):
    """A dot for each case. Rescued fits, and costs rather than speed-ups, are left out."""
    shown = {
        title: [speed_up(sides) for sides in cases.values() if not sides[OURS]["rescued"]]
        for title, cases in groups.items()
        if not title.startswith(("Cost", "A script", "Rescued"))
    }
    figure = Figure(figsize=(9, 1 + 0.38 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for line, values in enumerate(shown.values()):
        axes.scatter(values, [line] * len(values), color="tab:blue", alpha=0.55, linewidths=0)
    axes.set(
        xscale="log", xlabel="Speed-up over the peer (one dot for each case)", xlim=(0.7, None)
    )
    axes.set_yticks(range(len(shown)), list(shown))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def regressions(now, saved):
    return [
        f"{group}: {name}: {_times(ratio)}, was {_times(before)}"
        for group, cases in now.items()
        for name, ratio in cases.items()
        if ratio * ALLOWED_SLOWDOWN < (before := saved.get(group, {}).get(name, 0))
    ]
