"""Names for the array types that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]  # float64 throughout
type Integers = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

# One-dimensional arrays of equal length: what a part of the model has read from a table.
type Columns = list[Array]
