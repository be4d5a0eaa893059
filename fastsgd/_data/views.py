"""The one kind of array in which kernels get their data: Numba compiles anew for any other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def read_only(values: Any, dtype: Any = np.float64) -> NDArray[Any]:
    """An aligned, C-ordered view that cannot be written. It copies only if it has to."""
    array = np.ascontiguousarray(values, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view
