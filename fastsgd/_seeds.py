"""Random draws, in the order in which the replaced libraries make them."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

SEED_LIMIT = 2**31 - 1

RandomStateLike = int | np.random.RandomState | np.random.Generator | None
Split = Callable[[], None] | None
SeedDraw = Callable[[RandomStateLike, int, Split], list[int]]
"""The shuffle seeds of one target's models. It calls the `Split`, if there is one, where
scikit-learn draws its validation rows."""

_SHARED = type(None), np.random.RandomState, np.random.Generator
_reused = threading.local()


def is_shared(random_state: RandomStateLike) -> bool:
    """Whether others can notice our draws."""
    return isinstance(random_state, _SHARED)


def bit_generator_for(random_state: RandomStateLike) -> np.random.BitGenerator:
    """One made from an int lasts until the thread's next call."""
    if random_state is None:
        return np.random.mtrand.get_bit_generator()
    if isinstance(random_state, np.random.Generator):
        return random_state.bit_generator
    return generator_for(random_state)._bit_generator


def generator_for(random_state: RandomStateLike) -> np.random.RandomState:
    if random_state is None:
        return np.random  # type: ignore[return-value]
    if isinstance(random_state, np.random.RandomState):
        return random_state
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    # Seeding a generator again is twenty times quicker than making one.
    if not hasattr(_reused, "generator"):
        _reused.generator = np.random.RandomState()
    _reused.generator.seed(random_state)
    return _reused.generator


def draw(random_state: RandomStateLike, count: int) -> list[int]:
    """`randint(SEED_LIMIT, size=count)`, which takes 31 bits of a word."""
    bits = bit_generator_for(random_state)
    if type(bits) is not np.random.MT19937:
        return generator_for(random_state).randint(SEED_LIMIT, size=count).tolist()
    return [word & SEED_LIMIT for word in bits.random_raw(count).tolist()]


def regressor_seeds(random_state: RandomStateLike, n_models: int, split: Split) -> list[int]:
    if split:
        split()
    return draw(random_state, 2)[:1]


def classifier_seeds(random_state: RandomStateLike, n_models: int, split: Split) -> list[int]:
    if n_models == 1 and split and is_shared(random_state):
        draw(random_state, 1)
        split()
        return draw(random_state, 1)
    if split:
        split()
    if n_models == 1:
        return draw(random_state, 2)[1:]
    return [draw(seed, 2)[1] for seed in draw(random_state, n_models)]


def one_class_seeds(random_state: RandomStateLike, n_models: int, split: Split) -> list[int]:
    return draw(random_state, 1)


def skipper(
    random_state: RandomStateLike, draw_seeds: SeedDraw, n_models: int
) -> Callable[[], object] | None:
    """The quickest call that advances a shared generator as `draw_seeds` does."""
    if not is_shared(random_state):
        return None
    count = max(n_models, 2) if draw_seeds is classifier_seeds else 2
    count -= draw_seeds is one_class_seeds
    if count == 2 and type(bit_generator_for(random_state)) is np.random.MT19937:
        return generator_for(random_state).random_sample  # it takes two words
    return partial(draw, random_state, count)
