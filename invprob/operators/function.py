"""A linear operator from a function, with its adjoint given or found."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from invprob.compute.device import as_array, native, to_device_of
from invprob.core.adapters import FunctionPair
from invprob.core.checks import AdjointWitness, own_generator, require_linear
from invprob.core.limits import MEASURED_UNKNOWNS, is_measurable
from invprob.core.operator import Index, LinearOperator, Map
from invprob.core.space import ArraySpace, SpaceLike, Vector
from invprob.core.spectrum import Spectrum
from invprob.operators.identification import as_convolution
from invprob.operators.measured import measured
from invprob.operators.torch_derivatives import is_tensor, tensor_for, transpose_of


class FunctionOperator(FunctionPair):
    """The operator given by f ↦ Af and, if you have it, its conjugate transpose g ↦ Aᴴg.

    `domain` and `codomain` are spaces or shapes. Given a shape, the functions are tried once
    (on an array of `dtype`) to learn whether they are complex and how precise they are. For
    functions of PyTorch tensors or CuPy arrays, give one such array on their device as `like`.

    With no `adjoint`, that of a function of tensors comes from autograd. Any other function is
    probed: it must be a convolution, or have at most 4,096 unknowns, and must not change later.
    A convolution may have a full, valid or causal output, or any boundary of `scipy.ndimage`.
    A function that refuses NumPy arrays is tried on tensors on the CPU.

    >>> shift = FunctionOperator(lambda f: np.roll(f, 1), lambda g: np.roll(g, -1), 3, 3)
    >>> shift @ np.array([1.0, 2.0, 3.0])
    array([3., 1., 2.])
    >>> (FunctionOperator(np.cumsum, domain=3, codomain=3).H @ np.ones(3)).round(9)
    array([3., 2., 1.])
    """

    def __init__(
        self,
        forward: Map,
        adjoint: Map | None = None,
        domain: "SpaceLike | None" = None,
        codomain: "SpaceLike | None" = None,
        *,
        dtype: DTypeLike | None = None,
        like: Any = None,
    ) -> None:
        if domain is None or codomain is None or not (adjoint is None or callable(adjoint)):
            raise TypeError(
                "An operator needs the shapes of its input and output. Write FunctionOperator("
                "forward, adjoint, domain, codomain), or with no adjoint FunctionOperator(forward, "
                "domain=..., codomain=...)."
            )
        if adjoint is None and like is None:
            like = tensor_for(forward, domain, dtype)
        with np.errstate(all="ignore"):
            super().__init__(forward, adjoint, domain, codomain, dtype=dtype, like=like)
        self._equal: LinearOperator | None = None
        if adjoint is None:
            self._find_adjoint(forward)

    def _find_adjoint(self, forward: Map) -> None:
        if not (isinstance(self.domain, ArraySpace) and isinstance(self.codomain, ArraySpace)):
            raise ValueError(f"{self} does not map arrays to arrays, so it needs its adjoint.")
        require_linear(self, rng := own_generator())
        if is_tensor(self.like):
            like = native(to_device_of(np.zeros(1, self.domain.dtype), self.like))
            self._functions = forward, transpose_of(forward, self.domain.shape, like)
        else:
            self._equal = as_convolution(self) or self._measured()
            self.stationary = self._equal.stationary
        g = self.codomain.random(rng)
        AdjointWitness(self, rng).verify(g, self.apply_transpose(g))

    def _measured(self) -> LinearOperator:
        if not is_measurable(self.domain, self.codomain):
            raise ValueError(
                f"{self} has no adjoint, which every solver needs. It is no convolution, and is "
                f"too large to probe entry by entry: the limit is {MEASURED_UNKNOWNS:,} unknowns, "
                "and fewer with many data. Pass adjoint=, the function with ⟨Af, g⟩ = "
                "⟨f, adjoint(g)⟩; or compose the library's operators with @; or write the forward "
                "map in PyTorch and pass a tensor as like=, so that autograd finds it."
            )
        return measured(self.apply, self.domain, self.codomain, f"The matrix of {self}")

    def _adjoint(self, g: Vector) -> Vector:
        return self._equal.apply_transpose(as_array(g)) if self._equal else super()._adjoint(g)

    def matrix(self) -> Any:
        return self._equal.matrix() if self._equal else None

    def spectrum(self) -> Spectrum | None:
        return self._equal.spectrum() if self._equal else None

    def completion(self) -> tuple[LinearOperator, Index] | None:
        return self._equal.completion() if self._equal else None
