"""Adjoints, multiples, sums and products of operators, which keep their parts' structure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from invprob.compute.arrays import (
    Array,
    Shape,
    as_floating,
    in_kind_of,
    in_precision,
    require_finite,
    safe_divide,
)
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.core.bases import Basis, Standard
from invprob.core.operator import Index, LinearOperator, Map
from invprob.core.space import ArraySpace, Space, SpaceLike, Vector
from invprob.core.spectrum import Spectrum, in_one_basis


class Identity(LinearOperator):
    """f ↦ f, on a space or on the arrays of a shape.

    >>> Identity(2) @ np.array([1.0, 2.0])
    array([1., 2.])
    """

    trusted = batched = stationary = True

    def __init__(self, shape: SpaceLike) -> None:
        super().__init__(shape, shape)

    def _forward(self, f: Vector) -> Vector:
        return f * 1.0

    _adjoint = _forward

    def matrix(self) -> Any:
        from scipy import sparse

        return sparse.eye_array(self.domain.size, format="csr")

    def spectrum(self) -> Spectrum | None:
        return Spectrum.of_symbol(Standard(self.domain.shape), np.ones(()))


class Filter(LinearOperator):
    """The self-adjoint operator that multiplies the coefficients in a basis by real gains."""

    trusted = batched = True

    def __init__(self, basis: Basis, gains: Array, space: ArraySpace) -> None:
        super().__init__(*[space.unweighted()] * 2)
        self._basis, self._gains = basis, Constant(gains)
        self.stationary = basis.angles is not None

    def _forward(self, f: Array) -> Array:
        return in_kind_of(f, self._basis.filter(self._gains.like(f), f))

    _adjoint = _forward

    def spectrum(self) -> Spectrum:
        return Spectrum.of_symbol(self._basis, self._gains.value)


class Composite(LinearOperator):
    """An operator made of others. Its spaces are as precise as the coarsest part's."""

    trusted = batched = True

    def __init__(
        self,
        parts: Sequence[LinearOperator],
        domain: Space[Any],
        codomain: Space[Any],
        complex_spaces: tuple[bool, bool],
    ) -> None:
        self.parts = parts
        self.stationary = all(part.stationary for part in parts)
        self.samples = any(part.samples for part in parts)
        arrays = [s for A in parts for s in (A.domain, A.codomain) if isinstance(s, ArraySpace)]
        precision = min((np.finfo(s.dtype).dtype for s in arrays), default=np.dtype(float))
        super().__init__(
            *(
                space.with_dtype(precision, is_complex) if isinstance(space, ArraySpace) else space
                for space, is_complex in zip((domain, codomain), complex_spaces, strict=True)
            )
        )

    def part_spectra(self) -> list[Spectrum] | None:
        return in_one_basis([part.spectrum() for part in self.parts], self.is_real)


def is_trusted(A: LinearOperator) -> bool:
    """Whether A is built from the library's own operators alone."""
    return A.trusted and (not isinstance(A, Composite) or all(map(is_trusted, A.parts)))


def complex_spaces(*operators: LinearOperator) -> tuple[bool, bool]:
    """Whether the shared domain and codomain are complex. A real operator takes either kind."""
    fixed = [A for A in operators if not A.is_real]
    domain = bool(fixed) and all(getattr(A.domain, "is_complex", False) for A in fixed)
    return domain, any(
        domain if A.is_real else getattr(A.codomain, "is_complex", False) for A in operators
    )


def transpose_of_part(A: LinearOperator, g: Vector) -> Vector:
    """Aᴴg, where g may be complex though A maps complex arrays to real ones."""
    is_to_real = not (A.is_real or getattr(A.codomain, "is_complex", True))
    return A.apply_transpose(g.real if is_to_real else g)


class Adjoint(Composite):
    """A* = W_domain⁻¹ Aᴴ W_codomain."""

    trusted = True

    def __init__(self, A: LinearOperator) -> None:
        to_complex, from_complex = complex_spaces(A)
        super().__init__([A], A.codomain, A.domain, (from_complex, to_complex))
        self.A = A
        self._unweighted = all(getattr(s, "weights", 1) is None for s in (A.domain, A.codomain))

    @property
    def H(self) -> LinearOperator:
        return self.A

    def _forward(self, g: Vector) -> Vector:
        return self.A.domain.unweigh(self.A.apply_transpose(self.A.codomain.weigh(g)))

    def _adjoint(self, f: Vector) -> Vector:
        return self.A.codomain.weigh(self.A.apply(self.A.domain.unweigh(f)))

    def matrix(self) -> Any:
        matrix = self.A.matrix() if self._unweighted else None
        return None if matrix is None else matrix.conj().T

    def spectrum(self) -> Spectrum | None:
        spectrum = self.A.spectrum() if self._unweighted else None
        if spectrum is None or spectrum.symbol is None:
            return None
        return Spectrum(spectrum.basis, spectrum.values, spectrum.symbol.conj())


class Scaled(Composite):
    """f ↦ factor·(Af), for a number or an array that broadcasts to the codomain."""

    trusted = True

    def __init__(self, A: LinearOperator, factor: ArrayLike) -> None:
        self.A, self.factor = A, in_precision(as_floating(factor, "The factor"), float)
        self._factor = Constant(require_finite(self.factor, "The factor"))
        spaces = complex_spaces(A)
        if self.factor.dtype.kind == "c":
            spaces = (spaces[0] or A.is_real, True)
        super().__init__([A], A.domain, A.codomain, spaces)
        self._power = abs(self.factor) ** 2

    def _forward(self, f: Vector) -> Vector:
        return self._times(self.A.apply(f))

    def _adjoint(self, g: Vector) -> Vector:
        return transpose_of_part(self.A, self._times(g, conjugate=True))

    def _parameter_gradient(self, f: Vector, y: Array) -> Array:
        return as_array(self.A.apply(f).conj() * y)

    def _times(self, x: Vector, conjugate: bool = False) -> Vector:
        factor = self._factor.like(x) if self.factor.ndim else self.factor.item()
        return x * (factor.conjugate() if conjugate else factor)

    def matrix(self) -> Any:
        matrix = self.A.matrix()
        rows = np.broadcast_to(self.factor, self.codomain.shape).reshape(-1, 1)
        return None if matrix is None else matrix * to_device_of(rows, matrix)

    def spectrum(self) -> Spectrum | None:
        spectrum = None if self.factor.ndim else self.A.spectrum()
        return None if spectrum is None else spectrum.scaled(self.factor)

    def completion(self) -> tuple[LinearOperator, Index] | None:
        offer = None if self.factor.ndim else self.A.completion()
        return None if offer is None else (Scaled(offer[0], self.factor), offer[1])

    def approximation(self) -> LinearOperator | None:
        near = self.A.approximation()
        return None if near is None else Scaled(near, self.factor)

    def primal_product(self, f: Vector, weights: Array) -> Vector:
        return self.A.primal_product(f, self._reweighted(weights))

    def centred_product(self, f: Vector, weights: Array, lam: float, column: Vector) -> Vector:
        if self.factor.ndim:
            return super().centred_product(f, weights, lam, column)
        sign = self._phase.item()
        return self.A.centred_product(f, self._reweighted(weights), lam, column * sign)

    def primal_preconditioner(self, weights: Array, lam: float) -> Map | None:
        return self.A.primal_preconditioner(self._reweighted(weights), lam)

    def preconditioner_slack(self, weights: Array, lam: float) -> float | None:
        """Scaling the rows unevenly changes what a bias removes."""
        if self.factor.ndim:
            return None
        return self.A.preconditioner_slack(self._reweighted(weights), lam)

    def dual_preconditioner(self, weights: Array, lam: float) -> Map | None:
        inverse = self.A.dual_preconditioner(self._reweighted(weights), lam)
        if inverse is None or not self.factor.ndim:
            return inverse
        phase = Constant(self._phase)
        return lambda r: phase.like(r) * inverse(phase.like(r).conj() * r)

    def dual_matrix(self) -> Array | None:
        return self._on_both_sides(self.A.dual_matrix(), slice(None))

    def dual_block(self, rows: Array, dtype: DTypeLike = float) -> Array | None:
        return self._on_both_sides(self.A.dual_block(rows, dtype), to_host(rows))

    def dual_coefficients(self, f: Vector) -> Array | None:
        c = self.A.dual_coefficients(f)
        if c is None:
            return None
        factor = to_device_of(self.factor, c)
        return None if np.any(c * (factor == 0)) else c * factor * safe_divide(1, abs(factor) ** 2)

    def equal_rows(self) -> Array | None:
        keys = self.A.equal_rows()
        if keys is None or not self.factor.ndim:
            return keys
        pairs = np.stack(np.broadcast_arrays(keys, self.factor.real, self.factor.imag), axis=-1)
        return np.unique(pairs.reshape(-1, 3), axis=0, return_inverse=True)[1].reshape(keys.shape)

    @property
    def _phase(self) -> Array:
        return np.where(self.factor == 0, 1, np.sign(self.factor))

    def _reweighted(self, weights: Array) -> Array:
        return as_array(weights * to_device_of(self._power, weights))

    def _on_both_sides(self, gram: Array | None, rows: Array | slice) -> Array | None:
        if gram is None:
            return None
        factor = np.broadcast_to(self.factor, self.codomain.shape).ravel()[rows]
        factor = to_device_of(in_precision(factor, gram.dtype), gram)
        return as_array(gram * factor[:, None] * factor.conj())


class Divided(Scaled):
    """f ↦ Af/divisor, for a tensor that may change, so that its reciprocal cannot be kept."""

    trusted = True

    def __init__(self, A: LinearOperator, divisor: Any) -> None:
        if np.ndim(divisor):
            raise TypeError("/ divides an operator by a number. Use Diagonal for an array.")
        super().__init__(A, 1 / divisor.item())

    def _parameter_gradient(self, f: Vector, y: Array) -> Array:
        return super()._parameter_gradient(f, y) * -(self.factor.item().conjugate() ** 2)  # type: ignore[no-any-return]


class Sum(Composite):
    """f ↦ Af + Bf, between the spaces of A."""

    trusted = True

    def __init__(self, A: LinearOperator, B: LinearOperator) -> None:
        if not (A.domain.matches(B.domain) and A.codomain.matches(B.codomain)):
            raise ValueError(f"Cannot add {A} and {B}: their spaces differ.")
        super().__init__([A, B], A.domain, A.codomain, complex_spaces(A, B))

    def _forward(self, f: Vector) -> Vector:
        A, B = self.parts
        return A.apply(f) + B.apply(f)

    def _adjoint(self, g: Vector) -> Vector:
        A, B = self.parts
        return transpose_of_part(A, g) + transpose_of_part(B, g)

    def matrix(self) -> Any:
        first, second = (to_host(part.matrix()) for part in self.parts)
        return None if first is None or second is None else first + second

    def spectrum(self) -> Spectrum | None:
        match self.part_spectra():
            case [first, second] if first.symbol is not None and second.symbol is not None:
                return Spectrum.of_symbol(first.basis, first.symbol + second.symbol)
        return None


class Product(Composite):
    """f ↦ A(Bf)."""

    trusted = True

    def __init__(self, A: LinearOperator, B: LinearOperator) -> None:
        if not A.domain.matches(B.codomain):
            raise ValueError(f"Cannot compose {A} @ {B}: the right one's output does not fit.")
        spaces = (
            complex_spaces(A if B.is_real else B)[0],
            complex_spaces(B if A.is_real else A)[1],
        )
        super().__init__([A, B], B.domain, A.codomain, spaces)

    def _forward(self, f: Vector) -> Vector:
        A, B = self.parts
        return A.apply(B.apply(f))

    def _adjoint(self, g: Vector) -> Vector:
        A, B = self.parts
        return transpose_of_part(B, A.apply_transpose(g))

    def matrix(self) -> Any:
        first, second = (to_host(part.matrix()) for part in self.parts)
        if first is None or second is None:
            return None
        # A product of thin factors is cheaper to apply than to form.
        is_thin = first.shape[0] * second.shape[1] > 4 * (first.size + second.size) + 2**20
        return None if is_thin else first @ second

    def spectrum(self) -> Spectrum | None:
        match self.part_spectra():
            case [outer, inner] if outer.symbol is not None and inner.symbol is not None:
                return Spectrum.of_symbol(inner.basis, outer.symbol * inner.symbol)
            case [outer, inner] if outer.is_uniform or inner.symbol is not None:
                return Spectrum(inner.basis, outer.values * inner.values)
        return None

    def completion(self) -> tuple[LinearOperator, Index] | None:
        outer, inner = self.parts
        offer = outer.completion()
        if offer is None:
            return None
        whole, index = offer
        return (inner if isinstance(whole, Identity) else Product(whole, inner)), index

    def approximation(self) -> LinearOperator | None:
        outer, inner = (part.approximation() for part in self.parts)
        return Product(outer or self.parts[0], inner or self.parts[1]) if outer or inner else None

    def primal_product(self, f: Vector, weights: Array) -> Vector:
        outer, inner = self.parts
        return transpose_of_part(inner, outer.primal_product(inner.apply(f), weights))

    def dual_matrix(self) -> Array | None:
        outer, inner = self.parts
        is_narrowing = isinstance(outer.codomain, ArraySpace) and isinstance(
            outer.domain, ArraySpace
        )
        is_narrowing = is_narrowing and outer.is_real and outer.codomain.size <= outer.domain.size
        gram = inner.dual_matrix() if is_narrowing else None
        if gram is None:
            return None
        for _ in range(2):
            rows = outer.apply(gram.reshape(-1, *outer.domain.shape))
            gram = rows.reshape(len(rows), -1).T
        return gram


def split_row_scaling(A: LinearOperator) -> tuple[Array, LinearOperator]:
    """(c, B) with A = diag(c)·B."""
    return (A.factor, A.A) if isinstance(A, Scaled) else (np.ones(()), A)


def split_column_scaling(A: LinearOperator) -> tuple[LinearOperator, Array] | None:
    """(B, d) with A = B·diag(d), if A is a product that ends in a diagonal operator."""
    if isinstance(A, Scaled) and (parts := split_column_scaling(A.A)):
        return Scaled(parts[0], A.factor), parts[1]
    if not isinstance(A, Product):
        return None
    outer, inner = A.parts
    if parts := split_column_scaling(inner):
        return Product(outer, parts[0]), parts[1]
    own = inner.spectrum()
    is_diagonal = (
        own and isinstance(own.basis, Standard) and own.symbol is not None and not own.is_uniform
    )
    return (outer, own.symbol) if own and own.symbol is not None and is_diagonal else None


class Reshaped(Composite):
    """A for an unknown of another shape with as many entries, in C order."""

    trusted = True

    def __init__(self, A: LinearOperator, shape: Shape) -> None:
        weights = A.domain.weights
        weights = weights if weights is None else np.broadcast_to(weights, A.domain.shape)
        domain = ArraySpace(shape, weights=weights if weights is None else weights.reshape(shape))
        super().__init__([A], domain, A.codomain, complex_spaces(A))
        self.A, self.stationary = A, False

    def _inner(self, f: Array) -> Array:
        return f.reshape(self.domain.batch_shape(f) + self.A.domain.shape)

    def _outer(self, f: Array) -> Array:
        return f.reshape(self.A.domain.batch_shape(f) + self.domain.shape)

    def _forward(self, f: Array) -> Vector:
        return self.A.apply(self._inner(f))

    def _adjoint(self, g: Vector) -> Array:
        return self._outer(self.A.apply_transpose(g))

    def matrix(self) -> Any:
        return self.A.matrix()

    def primal_product(self, f: Array, weights: Array) -> Array:
        return self._outer(self.A.primal_product(self._inner(f), weights))


def on_grid_of(A: LinearOperator, domain: Space[Any]) -> LinearOperator:
    """A, for the unknowns of `domain` if it takes those flattened, as a matrix does."""
    own = A.domain
    if not (isinstance(own, ArraySpace) and isinstance(domain, ArraySpace)):
        return A
    is_flattened = own.shape == (domain.size,) != domain.shape
    return Reshaped(A, domain.shape) if is_flattened and isinstance(A.codomain, ArraySpace) else A
