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


def with_nan_for_nat(values: NDArray[Any]) -> NDArray[Any]:
    """Converted to a float, a missing time is the lowest int64, which would pass for a number."""
    is_missing = values == -(2.0**63)
    return np.where(is_missing, np.nan, values) if is_missing.any() else values
