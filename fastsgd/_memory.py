"""What an SGD estimator keeps for `partial_fit` besides its public attributes, and how that is
stored: as dicts and lists of plain arrays and numbers."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastsgd._data.sparse import ALL_COLUMNS
from fastsgd._data.sums import Moments
from fastsgd._kernels.metric import FIGURES
from fastsgd._kernels.state import STANDING
from fastsgd._safeguard.streams import Watch
from fastsgd._simd.loads import Floats, Records
from fastsgd._solvers.scale_free import Scales

Stored = dict[str, Any]


@dataclass
class Memory:
    standings: Records
    hidden: Floats | None = None
    rescued: dict[int, Scales] = field(default_factory=dict)  # by each group's first model
    watch: Watch = field(default_factory=Watch)

    def stored(self) -> Stored:
        return {
            "standings": _by_field(self.standings),
            "hidden": self.hidden,
            "rescued": {
                model: {**vars(scales.occupied()), "figures": _by_field(scales.figures)}
                for model, scales in self.rescued.items()
            },
            "watch": vars(self.watch),
        }

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        """It shares nothing with `stored`, whose arrays may be read-only."""
        rescued = {
            model: Scales(
                _as_records(scales["figures"], FIGURES),
                *(np.array(scales[name]) for name in ("lines", "columns", "inverse", "debts")),
            )
            for model, scales in stored["rescued"].items()
        }
        hidden, watch = stored["hidden"], Watch(**stored["watch"])
        watch.window, watch.doubts = [*watch.window], {**watch.doubts}
        standings = _as_records(stored["standings"], STANDING)
        return cls(standings, None if hidden is None else np.array(hidden), rescued, watch)

    @classmethod
    def from_format_1(cls, groups: list[Stored], n_models: int) -> Self:
        memory, size = cls(np.zeros(n_models, STANDING)), n_models // len(groups)
        for first, group in zip(range(0, n_models, size), groups, strict=True):
            standings = memory.standings[first : first + size]
            standings["steps_behind"] = group["steps_behind"]
            if scaling := group.get("scaling"):
                moments = Moments(scaling["weight"], 0.0, scaling["mean"], scaling["variance"])
                row_entries = moments.mean.size * scaling["is_centred"]
                memory.rescued[first] = Scales.after(
                    scaling["n_rows"], row_entries, moments, ALL_COLUMNS, scaling["has_intercept"]
                )
            elif "iterates" in group:
                if memory.hidden is None:
                    memory.hidden = np.zeros((n_models, 2, group["iterates"].shape[1]))
                standings["steps"], standings["averaged"] = group["counts"].T
                counts = standings["averaged"][:, None]
                means = np.where(counts, group["histories"] / counts.clip(1), group["iterates"])
                memory.hidden[first : first + size] = np.stack([group["iterates"], means], axis=1)
        return memory


def _by_field(records: Records) -> dict[str, Floats]:
    return {name: records[name].copy() for name in records.dtype.names or ()}


def _as_records(fields: dict[str, Floats], dtype: np.dtype[np.void]) -> Records:
    records = np.zeros(len(next(iter(fields.values()))), dtype)
    for name in fields.keys() & (dtype.names or ()):  # earlier releases stored more
        records[name] = fields[name]
    return records
