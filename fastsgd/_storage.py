"""Stored formats. A pickle holds dicts and lists of plain arrays and numbers, and a version."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from fastsgd._data.sparse import ALL_COLUMNS
from fastsgd._data.sums import Moments
from fastsgd._kernels.models import STATS, Models
from fastsgd._kernels.online.newton import PER_MODEL, SHARED
from fastsgd._safeguard.streams import Monitor, Rival
from fastsgd._simd.types import Floats, Records
from fastsgd._solvers.online import OnlineSums
from fastsgd._stream import StreamState

Stored = dict[str, Any]

FORMAT_VERSION = 3


def stored(attributes: Stored) -> Stored:
    if state := attributes.get("_state"):
        rivals = {
            first: (models.coefs, models.intercepts, _by_field(models.stats), _stored_sums(sums))
            for first, (models, sums) in state.monitor.rivals.items()
        }
        online = {first: _stored_sums(sums) for first, sums in state.online.items()}
        monitor = {**vars(state.monitor), "rivals": rivals}
        attributes["_state"] = [_by_field(state.stats), state.averaging, online, monitor]
    return attributes | {"_format_version": FORMAT_VERSION}


def restored(attributes: Stored, estimator_class: type) -> Stored:
    """Its stream's state shares nothing with `attributes`, whose arrays may be read-only."""
    own = {**attributes}
    if (version := own.pop("_format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"This model was stored in format {version}, "
            f"and this fastsgd reads up to {FORMAT_VERSION}. Upgrade fastsgd."
        )
    if "rescued_" in own:
        own.setdefault("dual_gap_", None)
    if version == 1:
        parameters = inspect.signature(estimator_class).parameters.values()
        own = {each.name: each.default for each in parameters} | own
    if old := own.pop("_memory", None):
        n_models = np.size(own.get("intercept_", 0.0))
        own["_state"] = _from_format_1(old, n_models) if version == 1 else _from_format_2(old)
    elif "_state" in own:
        own["_state"] = _restored_state(*own["_state"])
    return own


def _restored_state(
    stats: Stored, averaging: Floats | None, online: dict[int, Stored], monitor: Stored
) -> StreamState:
    rivals = {
        first: Rival(Models(np.array(w), np.array(b), _as_records(own, STATS), None), _sums(sums))
        for first, (w, b, own, sums) in monitor.get("rivals", {}).items()
    }
    learners = {first: _sums(sums) for first, sums in online.items()}
    watched = replace(Monitor(**monitor), rivals=rivals)
    averaging = None if averaging is None else np.array(averaging)
    return StreamState(_as_records(stats, STATS), averaging, learners, watched)


def _from_format_2(old: Stored) -> StreamState:
    """Its window of rows is dropped, and that examination starts again."""
    state = _restored_state(old["standings"], old["hidden"], {}, {})
    state.monitor = Monitor(*(old["watch"][name] for name in ("rows_seen", "next_window", "alarm")))
    for first, scales in old["rescued"].items():
        figures, (centre, _, diagonal, ranges, _, _) = scales["figures"], np.array(scales["lines"])
        sums = state.online[first] = OnlineSums(0, 0, bool(figures["is_asked_for"][0]))
        sums.is_dense, sums.columns = not figures["is_sparse"][0], np.array(scales["columns"])
        sums.lines = {"ranges": ranges, "diagonal": diagonal, "centre": centre}
        sums.inverse = np.array(scales["inverse"]).ravel()
        sums.shared["rows"], sums.shared["mass"] = figures["rows"], figures["mass"]
    return state


def _from_format_1(groups: list[Stored], n_models: int) -> StreamState:
    state, size = StreamState(np.zeros(n_models, STATS)), n_models // len(groups)
    for first, group in zip(range(0, n_models, size), groups, strict=True):
        stats = state.stats[first : first + size]
        stats["steps_behind"] = group["steps_behind"]
        if scaling := group.get("scaling"):
            moments = Moments(scaling["weight"], 0.0, scaling["mean"], scaling["variance"])
            row_entries = moments.mean.size * scaling["is_centred"]
            state.online[first] = OnlineSums.after(
                scaling["n_rows"], row_entries, moments, ALL_COLUMNS, scaling["has_intercept"]
            )
        elif "iterates" in group:
            if state.averaging is None:
                state.averaging = np.zeros((n_models, 2, group["iterates"].shape[1]))
            stats["steps"], stats["averaged"] = group["counts"].T
            counts = stats["averaged"][:, None]
            means = np.where(counts, group["histories"] / counts.clip(1), group["iterates"])
            state.averaging[first : first + size] = np.stack([group["iterates"], means], axis=1)
    return state


def _stored_sums(sums: OnlineSums) -> Stored:
    records = {"shared": _by_field(sums.shared), "per_model": _by_field(sums.per_model)}
    return sums.compacted() | records


def _sums(attributes: Stored) -> OnlineSums:
    sums = OnlineSums(0, 0)
    vars(sums).update(attributes, inverse=np.array(attributes["inverse"]))
    sums.lines = {name: np.array(line) for name, line in attributes["lines"].items()}
    sums.shared = _as_records(attributes["shared"], SHARED)
    sums.per_model = _as_records(attributes["per_model"], PER_MODEL)
    return sums


def _by_field(records: Records) -> dict[str, Floats]:
    return {name: records[name].copy() for name in records.dtype.names or ()}


def _as_records(fields: dict[str, Floats], dtype: np.dtype[np.void]) -> Records:
    records = np.zeros(len(next(iter(fields.values()))), dtype)
    for name in fields.keys() & (dtype.names or ()):  # earlier releases stored others
        records[name] = fields[name]
    return records
