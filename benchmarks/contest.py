"""The shape of a benchmark: several sides that do the same job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

OURS, PEER, ONE_THREAD = "fastsgd", "peer", "one thread"


@dataclass(frozen=True)
class Group:
    title: str
    peer: str
    target: str
    has_slow_peer: bool = False  # which is then timed once


@dataclass(frozen=True)
class Contest:
    """Each side is a call to time. `quality` turns its result into R² or accuracy."""

    sides: dict[str, Callable]
    quality: Callable
    tolerance: float = 1e-6
    at_least: bool = False  # ours may be better than the peer's, rather than equal
    may_rescue: bool = False


@dataclass(frozen=True)
class Case:
    group: Group
    name: str
    build: Callable[[], Contest]
    quick: bool = False
    extra_sides: tuple[str, ...] = ()

    @lru_cache(maxsize=1)  # noqa: B019 (it holds one case's data at a time, on purpose)
    def contest(self):
        return self.build()
