"""The numbers that an operator keeps, in the precision and on the device of what it is given."""

import warnings
from functools import cached_property
from typing import Any

from invprob.compute.arrays import Array, dtype_of, in_precision
from invprob.compute.device import beside, on_device, place


class Constant:
    """An array or a SciPy sparse matrix that never changes. Each conversion is made once.

    >>> import numpy as np
    >>> Constant(np.ones(2)).like(np.zeros(3, np.float32))
    array([1., 1.], dtype=float32)
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self._copies: dict[Any, Any] = {}

    def like(self, x: Array) -> Any:
        """The value beside x, in x's precision."""
        return self.near(x, dtype_of(x.dtype, False))

    def near(self, x: Array, precision: Any = None) -> Any:
        """The value beside x."""
        key = place(x), precision
        if key not in self._copies:
            value = self.value if precision is None else in_precision(self.value, precision)
            if not hasattr(value, "tocsr"):
                value = beside(value, x)
            elif on_device(x):
                value = _SparseOnDevice(value, x)
            self._copies[key] = value
        return self._copies[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.value,)


class ConstantIndex:
    """An index of slices and arrays that never changes."""

    def __init__(self, index: tuple[slice | Array, ...]) -> None:
        self._parts = [part if isinstance(part, slice) else Constant(part) for part in index]

    def near(self, x: Array) -> list[Any]:
        return [part if isinstance(part, slice) else part.near(x) for part in self._parts]


class _SparseOnDevice:
    """A sparse matrix that multiplies columns. The array API has none."""

    def __init__(self, matrix: Any, x: Any) -> None:
        from array_api_compat import is_torch_array

        # Both libraries need sorted and distinct columns in each row.
        self._matrix = matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
        self.shape, self._data = matrix.shape, beside(matrix.data, x)
        data, columns, rows = map(x.operand, (self._data, matrix.indices, matrix.indptr))
        if is_torch_array(data):
            # PyTorch announces that its sparse tensors are in beta.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._native = x.xp.sparse_csr_tensor(
                    rows, columns, data, self.shape, device=x.device
                )
        else:
            from cupyx.scipy.sparse import csr_matrix

            self._native = csr_matrix((data, columns, rows), self.shape)

    @cached_property
    def T(self) -> "_SparseOnDevice":
        return _SparseOnDevice(self._matrix.T, self._data)

    def __matmul__(self, columns: Any) -> Any:
        if columns.dtype.kind == "c" and self._data.dtype.kind != "c":
            return self @ columns.real + 1j * (self @ columns.imag)
        return columns.result(self._native @ columns.operand(columns, self._data.dtype))
