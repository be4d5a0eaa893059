"""SGD on some models, with buffers that last from call to call."""

import math
import struct
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from fastsgd._data.features import require_finite
from fastsgd._data.sparse import Columns
from fastsgd._data.targets import require_finite_values
from fastsgd._data.views import read_only
from fastsgd._kernels.examples import Role
from fastsgd._kernels.models import STATS, Models, Settings
from fastsgd._kernels.rows import DenseRows, Rows, padded
from fastsgd._kernels.sgd import epochs
from fastsgd._kernels.sgd.epochs import Mode, Reply
from fastsgd._kernels.sgd.state import BLOCK_DTYPES, LANES, STATE_DTYPES, Results, Weights
from fastsgd._kernels.shuffle import HEADER, Orders
from fastsgd._simd.jit import entry_point
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.types import Floats, Records
from fastsgd._solvers.models import NONE_HELD_OUT
from fastsgd._threads import check_cancelled

Members = Sequence[tuple[Settings, Role]]
"""Models that visit the rows together."""

Figures = tuple[int, float, float]
"""A `Reply`, the mean loss in the call, and the mean recent loss."""

PUBLISH_USUAL, PUBLISH_ALL = Mode.withhold.value, 0
_PAUSED, _EPOCH_ENDED, _RESUME = Reply.paused.value, Reply.epoch_ended.value, Mode.resume.value

_SLICE_ENTRIES = 2**24  # the work between two chances for Ctrl-C
_FEWEST_TO_SHARE = 3  # a shared pass costs about this many single ones
_WIDEST_TO_SHARE = 2**18  # beyond this, sixteen models' weights miss the cache
_ROWS_PER_COLUMN = 4096  # with more, a row's norm is sooner computed than fetched
_N_GIVEN = len(Settings._fields) + len(Role._fields)
_LAYOUTS = {lanes: struct.Struct(f"{_N_GIVEN * lanes + 1}d") for lanes in STATE_DTYPES}
_NO_FLOATS = read_only(np.empty(0))


def shared_passes(members: Members, n_columns: int) -> list[Members]:
    """Group models that visit rows in one order by the pass over X that they can share."""
    passes: list[Members] = []
    for first in range(0, len(members), LANES):
        group = members[first : first + LANES]
        is_shared = len(group) >= _FEWEST_TO_SHARE and n_columns <= _WIDEST_TO_SHARE
        passes += [group] if is_shared else [[member] for member in group]
    return passes


def initial_states(passes: Sequence[Members]) -> Records:
    lanes = LANES if len(passes[0]) > 1 else 1
    states = np.zeros(len(passes), STATE_DTYPES[lanes])
    layout = _LAYOUTS[lanes]
    for at, members in enumerate(passes):
        fields = members[0][0] + members[0][1]
        if lanes > 1:  # each field has a value for every lane
            lines = [settings + role for settings, role in members]
            fields = tuple(chain(*zip(*lines, *[fields] * (lanes - len(lines)), strict=True)))
        layout.pack_into(states.view(np.uint8).data, at * states.itemsize, *fields, len(members))
    return states


class Learner:
    """`learn` takes rows of the kind given here, and any number of them.

    `on_epoch` is called after every `curve_length` epochs that do not end the run and, if the mode
    says to report, after every epoch. It may act on `results`, `states` and `orders`.
    """

    on_epoch: Callable[[], None] | None = None

    def __init__(
        self, models: Models, passes: Sequence[Members], mode: int, curve_length: int = 1
    ) -> None:
        self.models, self.mode, self.states = models, mode, initial_states(passes)
        self.orders = Orders(np.empty(0, np.uint32), NONE_HELD_OUT)
        self._lanes = LANES if len(passes[0]) > 1 else 1
        block = BLOCK_DTYPES[self._lanes]
        self._blocks = aligned_zeros(block.itemsize // 8).view(block)
        self._has_l1 = any([settings.l1 for members in passes for settings, _ in members])
        self._is_one_epoch = passes[0][0][0].max_epochs == 1 and self._lanes == 1
        self.stats = np.zeros(sum(map(len, passes)), STATS)
        self.curves = np.empty((self.stats.size, curve_length))
        self.seeds, self._most_rows, self._n_columns = self.states["seed"], 0, 0

    def take_orders(self, orders: Orders) -> None:
        """Use these, in place of orders of its own, for all calls."""
        self.orders, self._most_rows = orders, 2**31

    def learn(
        self, rows: Rows, targets: Floats, sample_weights: Floats, columns: Columns, steps: float
    ) -> Figures:
        """Run from the models as they stand, `steps` steps into the schedule."""
        if rows.n_rows > self._most_rows or rows.n_columns != self._n_columns:
            self._allocate(rows, columns)
        mode, is_checked = self.mode, False
        while True:
            figures = self._entry(
                rows, targets, sample_weights, columns, steps, mode, _SLICE_ENTRIES,
                self.models, self._weights, self.results, self.orders, self.states,
            )  # fmt: skip
            if figures[0] < _PAUSED:
                return figures
            check_cancelled()
            if not (is_checked or math.isfinite(self.states["input_check"].sum())):
                require_finite(rows)
                is_checked = require_finite_values(targets, "y") is targets  # a square overflowed
            if figures[0] == _EPOCH_ENDED and self.on_epoch:
                self.on_epoch()
            mode |= _RESUME

    def _allocate(self, rows: Rows, columns: Columns) -> None:
        if rows.n_rows > self._most_rows:
            self._most_rows = rows.n_rows
            numbers = np.zeros(HEADER + rows.n_rows * (1 if self._is_one_epoch else 2), np.uint32)
            self.orders = Orders(numbers, NONE_HELD_OUT)
        averages, size = self.models.averaging is not None, padded(rows.n_columns) * self._lanes
        is_grouped = isinstance(rows, DenseRows) and self._lanes == 1 and not self._has_l1
        stored, extras = aligned_zeros(size), (self._has_l1, averages)
        l1_received, history = (aligned_zeros(size) if is_needed else None for is_needed in extras)
        keeps_norms = not self._is_one_epoch and rows.n_rows < _ROWS_PER_COLUMN * rows.n_columns
        norms = np.empty(rows.n_rows * (is_grouped and keeps_norms))
        self._weights = Weights(
            stored, l1_received, history, self._blocks, is_grouped or None, norms
        )
        thetas = np.empty((len(self.stats), 1 + averages, rows.n_columns + 1))
        self.results, self._n_columns = Results(thetas, self.stats, self.curves), rows.n_columns
        kind = rows.kind, self.models.coefs.dtype, self._has_l1, averages, self._lanes, is_grouped
        chunk = rows, _NO_FLOATS, _NO_FLOATS, columns, 0.0, 0, 0
        buffers = self.models, self._weights, self.results, self.orders, self.states
        self._entry = entry_point(epochs.learn, kind, *chunk, *buffers)
