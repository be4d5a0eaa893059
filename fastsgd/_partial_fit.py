"""`partial_fit` of the SGD estimators. A `Stream` is kept for as long as nothing changes."""

import copy
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from fastsgd._base import SGDEstimator, defaults_of
from fastsgd._data.dataset import Dataset
from fastsgd._data.features import as_rows, feature_names, require_finite
from fastsgd._data.targets import NO_WEIGHTS, Classes, as_targets, as_weights, require_finite_values
from fastsgd._kernels.models import STATS, Models
from fastsgd._safeguard import notices
from fastsgd._safeguard.thresholds import Choices
from fastsgd._settings import Parameters
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._solvers.models import resumed
from fastsgd._stream import Stream, StreamState
from fastsgd._warnings import ignoring_overflow


class _Conditions(NamedTuple):
    """What has to stay the same for a stream to go on."""

    coef: AnyFloats = NO_WEIGHTS
    shape: tuple[int, ...] = ()  # of `coef`, which the caller can resize
    form: tuple[object, ...] = ()  # the kind of rows, and the columns, targets and classes
    get_parameters: Callable[[Parameters], object] = len
    parameters: object = None


class StreamingEstimator(SGDEstimator):
    @property
    def progressive_loss_(self) -> float | Floats:
        """The weighted mean loss of the stream's recent rows, each before it was learnt."""
        state = vars(self).get("_state")
        if state is None or not (weights := state.stats["recent_weight"]).any():
            raise AttributeError("progressive_loss_ is available after partial_fit.")
        losses = state.stats["recent_loss"][weights > 0] / weights[weights > 0]
        return losses if type(vars(self).get("loss_curve_")) is list else float(losses.mean())

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Classes | None = None
    ) -> Self:
        own = self.__dict__
        # Taken out while in use, so that neither an error nor another thread finds it half way.
        stream, conditions = own.pop("_stream", None) or self._check_stream_start()
        if type(X) is not ndarray or "feature_names_in_" in own:
            self._check_names(X)
        rows = as_rows(X)
        n_rows, t = rows.n_rows, own.get("t_", 1.0)
        targets = classes.numbers(y, n_rows) if classes else as_targets(y, n_rows)
        weights = NO_WEIGHTS if sample_weight is None else as_weights(sample_weight, n_rows, True)
        targets = targets.ravel() if targets.ndim > 1 else targets

        form = rows.kind, rows.n_columns, targets.size // n_rows, classes
        coef, shape, last_form, get_parameters, parameters = conditions
        is_new = coef is not own.get("coef_", self) or coef.shape != shape or not coef.flags.carray
        if is_new := is_new or form != last_form or parameters != get_parameters(own):
            stream, conditions = self._open(Dataset(rows, targets), X, classes)
            coef, conditions = conditions.coef, conditions._replace(form=form)
        else:
            stream.models.intercepts[...] = self._intercepts()
        try:
            if weights is not NO_WEIGHTS and not np.count_nonzero(weights):
                require_finite(rows)
                require_finite_values(targets, "y")
                return self
            stream.learn((rows, targets, weights), t - 1.0)
        except (KeyboardInterrupt, Warning):  # raised only once a kernel has returned
            if coef is own.get("coef_") and stream.models.stats["steps"][0] >= t:
                own[self._intercept_name] = self._published(stream.models)
                own.update(t_=t + n_rows, _state=stream.state)
            raise
        except FloatingPointError:
            raise notices.overflow_error() from None
        except ValueError:
            require_finite(rows, feature_names(X))
            raise

        if is_new:
            if "coef_" not in own and (names := feature_names(X)) is not None:
                own["feature_names_in_"] = names
            own.update(coef_=coef, _own_coef=coef, _state=stream.state, n_iter_=1)
            own.update(n_features_in_=rows.n_columns, validation_scores_=None, dual_gap_=None)
        own[self._intercept_name] = self._published(stream.models)
        own["t_"], own["rescued_"] = t + n_rows, stream.is_rescued
        own["loss_curve_"] = stream.loss.copy() if form[2] == 1 else [*stream.losses.copy()]
        own["_stream"] = stream, conditions
        return self

    def _check_stream_start(self) -> tuple[Any, _Conditions]:
        """Returns no stream, and conditions that nothing meets."""
        if getattr(self, "early_stopping", False) is True and not hasattr(self, "coef_"):
            raise ValueError("early_stopping should be False with partial_fit")
        return None, _Conditions()

    def _stream_choices(self, p: Parameters) -> Choices | None:
        """None leaves a stream plain."""
        return self._choices(p) if p["safeguard"] or p["learning_rate"] == "auto" else None

    @ignoring_overflow
    def _open(self, like: Dataset, X: Any, classes: Classes | None) -> tuple[Stream, _Conditions]:
        """A stream from the model as it stands, with whatever the caller has assigned to it."""
        p, is_fitted = self._checked_parameters(), hasattr(self, "coef_")
        if p["alpha"] == "auto":
            raise ValueError('alpha="auto" needs all rows. Use fit, or a number in partial_fit.')
        if p["class_weight"] == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since a chunk does not "
                "show how common each class is. Pass a dict, such as compute_class_weight gives."
            )
        if classes:
            labels = np.arange(2) if classes.is_multilabel else classes.labels
            like.set_classes(labels, p["class_weight"])
        like.names, state = feature_names(X), vars(self).get("_state")
        coefs, intercepts = self._current(like, is_fitted)
        if not (is_fitted and state and len(state.stats) == like.n_models):
            state = StreamState(np.zeros(like.n_models, STATS))
        models = Models(coefs, intercepts, state.stats.copy(), state.averaging)
        models = resumed(models, p["average"])
        choices, p = self._stream_choices(p), p | {"max_iter": 1, "tol": None}
        stream = Stream(like, p, choices, type(self)._draw_seeds, models, state)

        is_own = is_fitted and np.may_share_memory(coefs, vars(self).get("_own_coef", 0))
        coef = self.coef_ if is_own else self._as_coef(coefs)
        get = itemgetter(*(name for name in defaults_of(type(self)) if name in vars(self)))
        values = tuple(copy.copy(v) if isinstance(v, dict) else v for v in get(vars(self)))
        return stream, _Conditions(coef, coef.shape, (), get, values)

    def __copy__(self) -> Self:
        """`partial_fit` works in place, so a copy gets learnt arrays of its own."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        if "coef_" in vars(self):
            twin.coef_ = copy.copy(self.coef_)
        return twin
