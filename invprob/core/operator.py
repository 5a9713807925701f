"""The base class of linear operators, and the structure that one may offer to the solver."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from invprob.compute.arrays import Array, dtype_of, in_precision
from invprob.compute.device import as_array, native, on_device, to_device_of
from invprob.compute.device_array import is_tensor
from invprob.compute.threads import threaded_transforms
from invprob.compute.tracking import KeepsTensors, refresh
from invprob.core.space import ArraySpace, OperatorSpace, Space, SpaceLike, Vector, as_space
from invprob.core.spectrum import Spectrum

Map: TypeAlias = Callable[[Vector], Vector]
Index: TypeAlias = tuple[slice | Array, ...]


class Algebra(NamedTuple):
    """What an operator's methods build. Those are operators too, so `invprob.core` supplies it."""

    is_operator: Callable[[Any], bool]
    is_nonlinear: Callable[[Any], bool]
    convert: Callable[[Any], "LinearOperator"]
    adjoint: Callable[["LinearOperator"], "LinearOperator"]
    scaled: Callable[["LinearOperator", Any], "LinearOperator"]
    divided: Callable[["LinearOperator", Any], "LinearOperator"]
    sum: Callable[["LinearOperator", "LinearOperator"], "LinearOperator"]
    product: Callable[["LinearOperator", "LinearOperator"], "LinearOperator"]
    apply_to_tensors: Callable[["LinearOperator", Any, bool], Any]
    to_scipy: Callable[["LinearOperator"], Any]
    to_pylops: Callable[["LinearOperator"], Any]


class LinearOperator(KeepsTensors):
    """A linear map A between two spaces, with its adjoint: ⟨Af, g⟩ = ⟨f, A*g⟩.

    A subclass passes its spaces (or their shapes) to `__init__`, and defines `_forward` and
    `_adjoint`, the plain conjugate transpose Aᴴ. Each gets one array of the declared shape and
    dtype. Batches, complex data on a real operator and the weights of the spaces
    (A* = W_domain⁻¹ Aᴴ W_codomain) are handled here. A real domain with a complex codomain
    means that the unknown is real.

    The methods from `matrix` on are offers: each returns None unless the operator has that
    structure, and `tikhonov` uses the best one. They describe Aᴴ, without the spaces' weights.
    An offer may keep what it has worked out, but never changes what another call returns.
    `c * A` and `Diagonal(c) @ A` keep every offer that still holds. Other compositions keep
    `matrix`, `spectrum`, `completion` and `approximation` where they can.

    >>> class Integral(LinearOperator):
    ...     def __init__(self, n):
    ...         super().__init__(n, n)
    ...
    ...     def _forward(self, f):
    ...         return np.cumsum(f)
    ...
    ...     def _adjoint(self, g):
    ...         return np.cumsum(g[::-1])[::-1]
    >>> Integral(3) @ np.ones(3)
    array([1., 2., 3.])
    """

    __array_ufunc__ = None
    _algebra: ClassVar[Algebra]

    batched = False
    """Whether `_forward` and `_adjoint` take leading batch axes themselves."""

    stationary = False
    """Whether AᴴA is close to a convolution, so that its impulse response preconditions it."""

    samples = False
    """Whether the data are independent samples, so that λ is chosen to predict new ones."""

    trusted = False
    """Set by the library's own classes, and never inherited. Such an operator takes either
    precision, leaves its input alone, returns new memory, and is not probed before a solve."""

    like: Any = None
    """A PyTorch tensor or CuPy array, if `_forward` and `_adjoint` take that kind on that device.
    By default they get NumPy arrays, wherever the data are."""

    # (f, y) ↦ the gradient of Re⟨y, Af⟩ in the one array that the operator was built from. It may
    # keep the axes of a batch, which are then summed.
    _parameter_gradient: Callable[..., Array] | None = None

    def __init_subclass__(cls) -> None:
        cls.trusted = vars(cls).get("trusted", False)
        cls._follows_tensors = vars(cls).get("_follows_tensors", cls.trusted)

    def __init__(self, domain: SpaceLike, codomain: SpaceLike) -> None:
        self.domain: OperatorSpace = cast(OperatorSpace, as_space(domain))
        self.codomain: OperatorSpace = cast(OperatorSpace, as_space(codomain))

    def _forward(self, f: Any, /) -> Vector:
        raise NotImplementedError(f"{type(self).__name__} must define _forward(f).")

    def _adjoint(self, g: Any, /) -> Vector:
        raise NotImplementedError(f"{type(self).__name__} must define _adjoint(g).")

    def apply(self, f: Vector) -> Vector:
        """Af as a new vector in f's precision. Unlike `A @ f`, it does not check f."""
        return self._run(self._forward, f, self.domain, self.codomain, "forward map")

    def apply_transpose(self, g: Vector) -> Vector:
        """Aᴴg, the adjoint without the spaces' weights, as a new vector in g's precision."""
        return self._run(self._adjoint, g, self.codomain, self.domain, "adjoint")

    def _run(
        self, action: Map, x: Vector, source: Space[Any], target: Space[Any], name: str
    ) -> Vector:
        if self._tensor_arguments and self._tensor_arguments.have_changed(by_value=False):
            refresh(self)
        if on_device(x) and (held := as_array(x)) is not x:
            if is_tensor(x):
                return self._algebra.apply_to_tensors(self, x, name == "adjoint")
            return native(self._run(action, held, source, target, name))
        if not (isinstance(source, ArraySpace) and isinstance(target, ArraySpace)):
            return action(x)
        if x.dtype.kind == "c" and not source.is_complex:
            if target.is_complex:
                raise ValueError(
                    f"The {name} of {self} takes real arrays only, but got a complex one."
                )
            real, imaginary = (self._run(action, z, source, target, name) for z in (x.real, x.imag))
            return real + 1j * imaginary
        batch = source.batch_shape(x)
        if batch and not self.batched:
            members = x.reshape(-1, *source.shape)
            images = [self._run(action, member, source, target, name) for member in members]
            return np.reshape(np.stack(images) if images else images, batch + target.shape)
        if self.trusted:
            y = as_array(action(x))
        else:
            with threaded_transforms(source.size):
                y = to_device_of(action(native(to_device_of(x, self.like).astype(source.dtype))), x)
        if y.shape != batch + target.shape:
            raise ValueError(
                f"The {name} of {self} returned shape {y.shape}, not {batch + target.shape}. "
                "Correct the function, or the shapes given as domain and codomain."
            )
        if y.dtype.kind == "c" and not target.is_complex:
            if not source.is_complex:
                raise ValueError(
                    f"The {name} of {self} returned complex values, but its spaces are real. "
                    "Take the real part, or declare them as ArraySpace(shape, dtype=complex)."
                )
            y = y.real
        return y.astype(dtype_of(x.dtype, target.is_complex), copy=not self.trusted)

    @property
    def is_real(self) -> bool:
        """Whether neither space is complex."""
        return not any(getattr(s, "is_complex", False) for s in (self.domain, self.codomain))

    @cached_property
    def is_complex_linear(self) -> bool:
        """Whether A(if) = iAf, by one trial. A map that conjugates is only real-linear."""
        f = self.domain.with_dtype(float, True).random(np.random.default_rng(0))
        image = self.apply(f)
        tolerance = np.finfo(self.codomain.dtype).eps ** 0.5 * np.linalg.norm(image)
        return bool(np.linalg.norm(self.apply(1j * f) - 1j * image) <= tolerance)

    @property
    def H(self) -> "LinearOperator":
        """The adjoint A*."""
        return self._algebra.adjoint(self)

    def __matmul__(self, other: Any) -> Any:
        if self._algebra.is_nonlinear(other):
            return NotImplemented
        if self._algebra.is_operator(other):
            return self._algebra.product(self, self._algebra.convert(other))
        f = self.domain.element(other, "The operand of @")
        if self._tensor_arguments or is_tensor(other) or getattr(other, "_tensor_arguments", None):
            return self._algebra.apply_to_tensors(self, other if is_tensor(other) else f, False)
        return native(self.apply(f))

    def __rmatmul__(self, other: Any) -> "LinearOperator":
        return self._algebra.product(self._algebra.convert(other), self)

    def __add__(self, other: Any) -> "LinearOperator":
        if self._algebra.is_nonlinear(other):
            return NotImplemented
        return self._algebra.sum(self, self._algebra.convert(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> "LinearOperator":
        return self + -self._algebra.convert(other)

    def __rsub__(self, other: Any) -> "LinearOperator":
        return self._algebra.sum(-self, self._algebra.convert(other))

    def __mul__(self, factor: complex) -> "LinearOperator":
        if self._algebra.is_operator(factor) or np.ndim(factor):
            raise TypeError("* scales an operator by a number. Use @ to apply or compose it.")
        return self._algebra.scaled(self, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> "LinearOperator":
        return self._algebra.divided(self, divisor) if is_tensor(divisor) else self * (1 / divisor)

    def __neg__(self) -> "LinearOperator":
        return self * -1

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.domain} -> {self.codomain})"

    def to_scipy(self) -> Any:
        """A `scipy.sparse.linalg.LinearOperator` on flat arrays, whose `rmatvec` is Aᴴ."""
        return self._algebra.to_scipy(self)

    def to_pylops(self) -> Any:
        """A `pylops.LinearOperator` with this operator's shapes, whose `rmatvec` is Aᴴ."""
        return self._algebra.to_pylops(self)

    def matrix(self) -> Any:
        """The dense or SciPy sparse matrix that acts on flattened arrays, if one is at hand."""
        return None

    def spectrum(self) -> Spectrum | None:
        """An exact diagonalisation of AᴴA."""
        return None

    def completion(self) -> "tuple[LinearOperator, Index] | None":
        """(B, index) such that Af = (Bf)[index]: A observes part of a more regular operator."""
        return None

    def approximation(self) -> "LinearOperator | None":
        """A nearby operator with more structure, whose preconditioner then serves this one."""
        return None

    def primal_product(self, f: Vector, weights: Array) -> Vector:
        """AᴴWAf with W = diag(weights). Override it when one pass is cheaper than two."""
        image = self.apply(f)
        if weights.ndim or weights != 1:
            image *= to_device_of(in_precision(weights, image.dtype), image)
        return self.apply_transpose(image)

    def centred_product(self, f: Vector, weights: Array, lam: float, column: Vector) -> Vector:
        """`primal_product` less aaᴴf, where a = `column` = Aᴴw/√Σw: Af less its weighted mean.

        It serves Newton's steps, which correct one another, so it may err by a few per cent of λf.
        """
        domain, product = self.domain.unweighted(), self.primal_product(f, weights)
        product -= domain.scale(domain.inner(column, f), column)
        return product

    def primal_preconditioner(self, weights: Array, lam: float) -> Map | None:
        """A positive definite approximation of (AᴴWA + λI)⁻¹, acting on batches.

        `weights` is a float64 array that broadcasts to the codomain, 0-d if they are all equal.
        """
        return None

    def preconditioner_slack(self, weights: Array, lam: float) -> float | None:
        """s such that s·`primal_preconditioner` surely exceeds the inverse, with or without a bias.

        It certifies a solution sooner than the size of the residual does.
        """
        return None

    def dual_preconditioner(self, weights: Array, lam: float) -> Map | None:
        """A positive definite approximation of (D·AAᴴ·D + λI)⁻¹, where D = diag(√weights)."""
        return None

    def dual_matrix(self) -> Array | None:
        """AAᴴ as a dense float64 matrix, if factoring it beats iterating. It is only read."""
        return None

    def dual_block(self, rows: Array, dtype: DTypeLike = float) -> Array | None:
        """(AAᴴ)[rows][:, rows] as a new matrix, for distinct flat indices.

        Offer it only if AAᴴc is cheap too for a c with few non-zeros.
        """
        return None

    def equal_rows(self) -> Array | None:
        """A key for each datum, shared by those whose rows of A are equal, if there are any."""
        return None

    def dual_coefficients(self, f: Any) -> Array | None:
        """c with Aᴴc = f, if f shows it, so that a dual method can start from f."""
        return None
