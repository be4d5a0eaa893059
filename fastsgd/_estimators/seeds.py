"""Random draws, in the order in which the replaced libraries make them."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

SEED_LIMIT = 2**31 - 1

RandomStateLike = int | np.random.RandomState | np.random.Generator | None

_reused = threading.local()


def generator_for(random_state: Any) -> Any:
    """The `RandomState` to draw from. One made from an int lasts until the thread's next call."""
    if random_state is None:
        return np.random
    if isinstance(random_state, np.random.RandomState):
        return random_state
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    # Seeding a generator again is twenty times quicker than making one.
    if not hasattr(_reused, "generator"):
        _reused.generator = np.random.RandomState()
    _reused.generator.seed(random_state)
    return _reused.generator


def is_shared(random_state: Any) -> bool:
    """Whether others can notice our draws."""
    return random_state is None or isinstance(
        random_state, (np.random.RandomState, np.random.Generator)
    )


def draw_seed(generator: Any) -> int:
    return int(generator.randint(SEED_LIMIT))


def skip_seed(generator: Any) -> None:
    """scikit-learn draws a seed that SGD never uses; a shared generator has to advance alike."""
    generator.randint(1, SEED_LIMIT)


def skipper(random_state: Any, n_seeds: int) -> Callable[[], Any] | None:
    """The quickest call that advances a shared generator past `n_seeds` seeds."""
    if not is_shared(random_state):
        return None
    generator = generator_for(random_state)
    bit_generator = bit_generator_of(generator)
    if not isinstance(bit_generator, np.random.MT19937):
        return partial(generator.randint, SEED_LIMIT, size=n_seeds)
    # This generator spends one word on a seed, and two on a float.
    return generator.random_sample if n_seeds == 2 else partial(bit_generator.random_raw, n_seeds)


def bit_generator_of(generator: Any) -> np.random.BitGenerator:
    return np.random.get_bit_generator() if generator is np.random else generator._bit_generator
