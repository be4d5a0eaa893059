"""Times every side of every case, and fails if the sides disagree on the answer."""

import time
from contextlib import nullcontext

import pytest
from threadpoolctl import threadpool_limits

from benchmarks import cases, large
from benchmarks.contest import ONE_THREAD, OURS, PEER

SECONDS_PER_SIDE, SECONDS_PER_QUICK_SIDE = 0.6, 0.15
peer_quality = {}


def _rounds(call, side, group, seconds_to_fill):
    if side == large.COLD or (side == PEER and group.has_slow_peer):
        return 1
    if side == OURS:
        call()  # compiles, which is timed apart
    started = time.perf_counter()
    call()
    rounds = int(seconds_to_fill / (time.perf_counter() - started))
    return max(rounds, 3) if rounds or side == OURS else 1


@pytest.mark.parametrize(
    ("case", "side"),
    [
        pytest.param(
            case,
            side,
            id=f"{case.group.title}: {case.name}: {side}",
            marks=[pytest.mark.quick] * case.quick,
        )
        for case in cases.CASES + large.CASES
        for side in (PEER, OURS, *case.extra_sides)
    ],
)
def test_speed(benchmark, pytestconfig, case, side):
    seconds = (
        SECONDS_PER_QUICK_SIDE if pytestconfig.option.markexpr == "quick" else SECONDS_PER_SIDE
    )
    contest = case.contest()
    call = contest.sides[OURS if side == ONE_THREAD else side]
    with threadpool_limits(1) if side == ONE_THREAD else nullcontext():
        result = benchmark.pedantic(call, rounds=_rounds(call, side, case.group, seconds))

    quality = None if result is None else float(contest.quality(result))
    rescued = getattr(result, "rescued_", False)
    benchmark.extra_info.update(
        group=case.group.title, peer=case.group.peer, target=case.group.target,
        case=case.name, side=side, quality=quality, rescued=rescued,
    )  # fmt: skip
    if side == PEER:
        peer_quality[case] = quality
    elif quality is not None and case in peer_quality:
        assert rescued == contest.may_rescue
        assert quality >= peer_quality[case] - contest.tolerance
        assert contest.at_least or quality <= peer_quality[case] + contest.tolerance
