"""The proximal Newton method (Lee, Sun and Saunders, 2014), from sums over rows alone.

The slopes that a Newton step predicts meet the dual's constraints, whatever the penalty, so they
prove its result. Corners of the loss are smoothed by mu, ever less, until the gap that this leaves
is small enough. All else here only decides when a proof is worth trying.
"""

import math

import numpy as np

from fastsgd._kernels.batch.passes import ROUNDING
from fastsgd._kernels.duality import Smoothing
from fastsgd._kernels.losses import LOSSES
from fastsgd._simd.types import Floats
from fastsgd._solvers.certificate import Certificate
from fastsgd._solvers.quadratic import WIDEST_FOR_HESSIAN, QuadraticModel
from fastsgd._solvers.softmax import SoftmaxModel

_MOST_STEPS, _MOST_BACKTRACKS = 500, 30
# Proofs that give no bound at all. Only the whole Hessian would mend a softmax so ill-conditioned.
_MOST_FAILURES = 4
_SUFFICIENT_DECREASE = 1e-4
_NARROWING = 10.0  # of mu, at most
_RELEASE = 4.0  # of the damping, after each step
_ROUGHEST_STEP, _FINEST_STEP = 0.3, 0.01  # what conjugate gradients leave of the gradient
_FINISH = 0.01  # times tol / rows: far below a standard error


class Newton:
    """It descends from `start`, or from the certificate's model if that is no better than none."""

    def __init__(self, certificate: Certificate, start: Floats | None) -> None:
        self._certificate, self._objective = certificate, certificate.objective
        kind = SoftmaxModel if certificate.theta.ndim > 1 else QuadraticModel
        self._model, data = kind(self._objective, start is not None), self._objective.data
        self._n_rows, self._weight = data.n_rows, data.moments.weight / data.n_rows
        # The gain that a failed step was to bring. It damps the next ones, as in a trust region.
        self._missed, self._has_failed = 0.0, False
        if start is not None:
            self._move_to(self._objective.without_constant_columns(start), certificate.mu)
            is_better = self._value < certificate.origin_value
            if is_better and certificate.offer(self._theta, self._value):
                return
            self._model = kind(self._objective)
        self._move_to(certificate.theta, certificate.mu)

    def _move_to(self, theta: Floats, mu: float) -> None:
        damping = self._model.damping = self._missed * self._n_rows / theta.shape[-1]
        smoothing = Smoothing(mu, self._certificate.mu, damping / self._weight)
        self._sums = self._model.expand(theta, smoothing)
        self._theta, self._penalty = theta, self._objective.penalty(theta)
        self._value = self._sums.loss / self._n_rows + self._penalty

    def descend(self) -> None:
        """Until the certificate is complete, or no step helps."""
        certificate, model, own = self._certificate, self._model, self._objective
        loss, previous, span, failures = own.loss, math.inf, own.loss.high - own.loss.low, 0
        is_quadratic = LOSSES[loss.code].is_quadratic
        is_vast = self._theta.ndim > 1 and self._theta.size > WIDEST_FOR_HESSIAN
        may_separate = self._theta.ndim == 1 and not (own.l1 or own.l2 or loss.is_piecewise)
        roughest = _FINEST_STEP if is_quadratic else _ROUGHEST_STEP
        for _ in range(_MOST_STEPS):
            certificate.values.append(self._value)
            allowed, mu = certificate.allowed_gap(self._value), certificate.mu
            room = max(self._value - certificate.bound, allowed) + mu * span * span * self._weight
            # The forcing term of an inexact Newton method (Dembo and Steihaug, 1983).
            accuracy = math.sqrt(math.sqrt(previous / own.constant.value))
            accuracy, is_exact = min(max(accuracy, _FINEST_STEP), roughest), model.is_exact
            effort = accuracy, self._n_rows * room, self._n_rows * allowed
            step, decrement = model.step(self._theta, self._sums, *effort)
            decrement, smoothing_gap = decrement / self._n_rows, self._sums.gap / self._n_rows

            foreseen = decrement / 2  # the gap after the step
            if not loss.is_piecewise:  # no more can be missed than is left to gain
                self._missed = min(self._missed, _RELEASE * decrement)
                converging = decrement**2 / np.abs(self._value) + model.left / self._n_rows
                foreseen = min(foreseen, converging)
            is_near = foreseen + self._missed / 2 + smoothing_gap <= allowed
            if is_exact and (is_near or is_quadratic):
                is_near = is_quadratic or not self._are_digits_cheap(decrement, previous)
            if is_near:
                factors = 1.0 if is_exact else own.first_factors(model.state, step)
                if certificate.prove(model.state, self._theta + step, step, factors):
                    return
                if is_exact and may_separate and self._prove_separated(self._theta + step, effort):
                    return
                model.lower_ridge()
                failures += is_vast and not certificate.dual
                if failures == _MOST_FAILURES:
                    return
            if 2 * (decrement + self._missed) < smoothing_gap > allowed / 2:  # it falls as mu²
                narrowing = min(2 * math.sqrt(2 * smoothing_gap / allowed), _NARROWING)
                mu = max((loss.gamma + mu) / narrowing - loss.gamma, 0.0)
            self._missed /= _RELEASE**2 if is_near else _RELEASE
            if not self._search(step, decrement, min(2 * room / (decrement or room), 1.0), mu):
                break
            certificate.offer(self._theta, self._value)
            previous = decrement
        self._move_to(certificate.theta, certificate.mu)
        certificate.prove(model.state, self._theta, np.zeros_like(step), 1.0)

    def _prove_separated(self, theta: Floats, effort: tuple[float, float, float]) -> bool:
        """Under quasi-complete separation, some rows' losses fall for ever as weights grow. Only
        zero is a feasible dual variable for them, so this proof's step leaves them out."""
        smoothing = Smoothing(negligible=effort[-1] / (4 * self._n_rows * self._weight))
        step = self._model.step(theta, self._model.expand(theta, smoothing), *effort)[0]
        return self._certificate.prove(self._model.state, theta + step, step, 1.0)

    def _are_digits_cheap(self, decrement: float, previous: float) -> bool:
        """Whether one more step is needed to finish the job, if that squares the decrement."""
        certificate = self._certificate
        enough = abs(self._value) * math.sqrt(_FINISH * certificate.tol / self._n_rows)
        enough = max(enough, certificate.allowed_gap(0.0))  # separable classes leave no objective
        is_rough = certificate.mu or certificate.slack or certificate.is_complete
        return not is_rough and enough < decrement < previous

    def _search(self, step: Floats, decrement: float, length: float, mu: float) -> bool:
        """Backtrack to a point that is low enough, and expand there with the new `mu`.

        The first try usually succeeds, so it is expanded at once, unless steps have been failing.
        """
        certificate, objective, start = self._certificate, self._objective, self._theta
        n_rows, is_piecewise, old_mu = self._n_rows, objective.loss.is_piecewise, certificate.mu
        here, gap = self._sums.smoothed / n_rows + self._penalty, self._value - certificate.bound
        # Softmax takes its Hessian only for the next step.
        is_expanded = step.ndim > 1 or not (0 < self._model.rows < math.inf or self._has_failed)
        for failures in range(_MOST_BACKTRACKS):
            trial = start + length * step
            if is_expanded:
                self._move_to(trial, mu)
            sums = self._sums if is_expanded else objective.sums(trial, True, old_mu)
            penalty = self._penalty if is_expanded else objective.penalty(trial)
            rise = sums.previous_smoothed / n_rows + penalty - here
            if rise <= ROUNDING * abs(here) - _SUFFICIENT_DECREASE * length * decrement:
                if not is_expanded:
                    self._move_to(trial, mu)
                certificate.mu = mu
                self._has_failed = failures > 0 or (is_piecewise and self._has_failed)
                return True
            # How far the objective and its slope have risen above the first tangent:
            height, steepening = rise / length + decrement, 0.0
            if not LOSSES[objective.loss.code].has_log_link:
                self._missed = max(self._missed, min(decrement, gap))
                if mu == old_mu or not is_expanded:
                    steepening = self._model.slope(trial, sums, step) / n_rows + decrement
            length *= _shortening(decrement, height, steepening)
            mu, is_expanded = old_mu, False
        return False


def _shortening(decrement: float, height: float, steepening: float) -> float:
    """The next trial, as a share of this one: the minimum of a model of the objective along the
    step. Given the slope at the far end, the model is a line up to `knot`, and then a parabola.
    That finds a corner, and the point where a far row turns wrong, which is as sharp as one."""
    if not steepening > 0:
        return max(0.1, decrement / (2 * height))
    knot = 1 - 2 * height / steepening
    share = knot + (1 - knot) * decrement / steepening if knot > 0 else 1 - height / steepening
    return min(max(share, 0.001), 0.9)
