"""Conjugate gradients for a quadratic plus an L1 penalty:

    minimise  gradient · step + step · H step / 2 + l1 · |theta + step|

They run on the weights that are not zero. A weight that would change its sign stops at zero, and
zeros are released once their gradient outweighs the others' (Dostál and Schöberl, 2005).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.sums import inner
from fastsgd._simd.types import Floats

Mask = NDArray[np.bool_]
Start = tuple[Floats, Floats, float]  # theta, the step so far, and about how far that fell
Effort = tuple[float, float, float, int]
"""A step is finished once its slopes have shrunk by an `accuracy`, the quadratic has fallen by
`room`, or their price is low `enough`. The last is the most iterations."""


class Hessian(NamedTuple):
    times: Callable[[Floats], Floats]
    solve: Callable[[Floats, Mask], Floats]  # roughly, and on some of the variables
    inverse_diagonal: Floats  # zero for a variable that must not move
    prices: Floats  # what a squared slope that is left adds to the duality gap


def conjugate_gradients(
    hessian: Hessian, start: Start, gradient: Floats, l1: Floats, effort: Effort
) -> tuple[Floats, bool, float]:
    """The step, whether it was finished, and the price of the slopes that it leaves. An empty `l1`
    is none."""
    (theta, step, fallen), (accuracy, room, enough, most_steps) = start, effort
    direction, goal, previous = np.zeros_like(theta), 0.0, math.inf
    gradient = gradient + hessian.times(step) if fallen else gradient
    is_free = is_movable = hessian.inverse_diagonal > 0
    residual, fall, blocked = gradient * is_movable, 0.0, 0.0
    for _ in range(most_steps):
        slopes = residual
        if l1.size:
            signs = np.sign(theta + step)
            is_free = is_movable & ((signs != 0) | (l1 == 0))
            slopes = residual + np.where(signs, l1 * signs, -residual.clip(-l1, l1))
            release = -slopes * hessian.inverse_diagonal * ~is_free
            blocked = -inner(release, slopes)
        solved, left = hessian.solve(slopes, is_free), inner(slopes * hessian.prices, slopes)
        descent = inner(solved, slopes)
        goal = goal or accuracy**2 * (descent + blocked + fallen)
        if not descent + blocked > goal or fall > room or left < enough:
            return step, True, left
        if blocked > descent:
            direction, descent, previous = release, blocked, math.inf
        else:
            direction, previous = descent / previous * direction - solved, descent
        change = hessian.times(direction)
        length = descent / max(inner(direction, change), descent / (4 * room) * descent)
        move, change = length * direction, length * change
        if l1.size and (signs * l1 * (theta + step + move) < 0).any():
            point, previous = np.where(l1, theta + step, 0.0), math.inf
            move, change = _stopped_at_zero(hessian, point, slopes, move, change)
            step = np.where((point != 0) & (point + move == 0), -theta, step + move)
        else:
            step += move
        residual, fall = residual + change * is_movable, fall - inner(move, slopes + change / 2)
    return step, False, left


def _stopped_at_zero(
    hessian: Hessian, point: Floats, slopes: Floats, move: Floats, change: Floats
) -> tuple[Floats, Floats]:
    """A part of the move, and H times it. Many weights stop at once if that is the better."""
    shares = np.where(point * move < 0, -point / move, math.inf)
    first, share = shares.min(), 1.0
    sure = first * inner(move, slopes + first * change / 2)
    while np.count_nonzero(shares <= share) > 1 and share > 2 * first:
        part = np.where(shares <= share, -point, share * move)
        product = hessian.times(part)
        if inner(part, slopes + product / 2) < sure:
            return part, product
        share = min(share / 2, math.sqrt(share * first))
    return np.where(shares == first, -point, first * move), first * change
