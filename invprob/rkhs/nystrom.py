"""Sampling restricted to the span of a few centres, for any number of rows."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, in_precision, safe_divide
from invprob.compute.blas import blas_map
from invprob.compute.device import as_array, native, on_device, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.compute.threads import spans
from invprob.core.operator import LinearOperator, Map
from invprob.core.space import ArraySpace
from invprob.rkhs.centers import select
from invprob.rkhs.expansion import Expansion
from invprob.rkhs.function import KernelFunction
from invprob.rkhs.kernel import no_kernel_gradient, probe
from invprob.rkhs.kernels import Linear, Polynomial
from invprob.rkhs.points import as_points, require_dense, row_blocks
from invprob.rkhs.repeats import repeats
from invprob.rkhs.sketch import bucket_count, covariance, raw_solve, shifted_solve, slack
from invprob.rkhs.space import RKHS
from invprob.rkhs.span import Span

MATRICES = 10  # of m × m entries, at the peak of a fit
_DRIFT = 0.2  # the share of the weight that may move before the sketch is made anew
_STORED_ENTRIES = 2**22  # and eight times as many where a few passes cost more than the matrix
_SINGLE_NOISE = 0.05  # the most that float32 may add to an eigenvalue of AᴴWA, as a share of λ
_RAW_NOISE = 0.1  # the same for a covariance of raw kernel values, which only preconditions


class _Sketch(NamedTuple):
    shares: Array
    covariance: Array
    is_raw: bool


class Nystrom(LinearOperator):
    """`Sampling` on the span of k(·, z₁), …, k(·, zₘ), in orthonormal coordinates.

    The unknown is an array whose length is the function's norm, and `function` turns it into that
    function. `centers` is an array of points, or how many rows of X to pick by `selection`:
    "uniform", "leverage" (ridge leverage scores) or "pivoted" (randomly pivoted Cholesky).

    With `rough`, Newton's method beside a bias takes float32 kernel values for its Hessian, if λ
    hides their rounding. That halves the cost of a product. Gradients and gaps stay exact.

    X is read in blocks and never copied, so it may be a memory map, and must not change while the
    operator is in use. Memory is a few m × m matrices and a few vectors of length n, or the n × m
    matrix where that is small. If X is on a device, so is the work.

    >>> from invprob import RKHS, kernels, tikhonov
    >>> x = np.linspace(0, 3, 5000)
    >>> A = Nystrom(RKHS(kernels.Gaussian(1.0)), x, centers=20)
    >>> f = A.function(tikhonov(A, np.sin(x), lam=1e-9).f)
    >>> f([1.0]).round(3)
    array([0.841])
    """

    trusted = batched = samples = True

    def __init__(
        self,
        H: RKHS,
        X: ArrayLike,
        centers: int | ArrayLike,
        weights: ArrayLike | None = None,
        *,
        selection: str = "uniform",
        rough: bool = False,
        rng: Any = 0,
    ) -> None:
        if not isinstance(H, RKHS):
            raise TypeError(f"Nystrom needs a space, such as RKHS(kernel), not {H!r}.")
        self.kernel, self.points = H.kernel, _checked_in_blocks(X)
        n = len(self.points)
        codomain = ArraySpace(n, self.points.dtype, 1 / n if weights is None else weights)
        if np.ndim(centers):
            candidates = to_device_of(as_points(centers, "centers"), self.points)
            require_room(len(candidates), on=self.points)
        elif isinstance(centers, Integral) and int(centers) > 0:
            require_room(min(int(centers), n), on=self.points)
            mass, rng = to_host(self._per_row(codomain.weights)), np.random.default_rng(rng)
            rows = select(self.kernel, self.points, mass, int(centers), selection, rng)
            candidates = as_points(self.points[rows])
        else:
            raise ValueError(f"centers is {centers!r}. Give a positive count, or the points.")
        probe(self.kernel, candidates)
        self.span = Span(self.kernel, candidates)
        _require_slopes(self.span, candidates)
        self._expansion = Expansion(self.points, self.kernel, self.span.centers, n)
        super().__init__(ArraySpace(len(self.span), codomain.dtype), codomain)
        self._rough = rough and not on_device(self.points)
        self._stored: Array | None = None
        self._sketch: _Sketch | None = None

    @property
    @no_kernel_gradient
    def centers(self) -> Any:
        """The centres, without those that the others explain to rounding."""
        return native(self.span.centers)

    @no_kernel_gradient
    def function(self, f: ArrayLike) -> KernelFunction:
        """The function with the coordinates f, such as `sol.f`."""
        return self.span.function(to_device_of(self.domain.element(f, "f"), self.points))

    def full_gap(self, solution: Any) -> float:
        """A bound on how far the objective of `minimize`'s solution is above that over all of H.

        It takes one product with the n × n kernel matrix, which is not stored.
        """
        if not hasattr(solution, "dual"):
            raise TypeError(
                "The gap needs the dual variables, which this solution lacks. Solve with "
                "minimize, whose default loss gives the same result as tikhonov."
            )
        z = in_precision(as_array(solution.dual), float)
        whole = np.vdot(z, self.kernel.matvec(self.points, self.points, z))
        unseen = max(float(whole - np.sum(self.apply_transpose(z) ** 2)), 0.0)
        return float(solution.gap + unseen / (2 * solution.lam))

    def _forward(self, f: Array) -> Array:
        if (stored := self.matrix()) is not None:
            return to_device_of(f @ stored.T, f)
        return to_device_of(
            self._expansion.apply(self.span.coefficients(to_device_of(f, self.points))), f
        )

    def _adjoint(self, g: Array) -> Array:
        if (stored := self.matrix()) is not None:
            return to_device_of(g @ stored, g)
        values = self._expansion.apply_transpose(in_precision(to_device_of(g, self.points), float))
        return to_device_of(self.span.coordinates(values), g)

    def primal_product(self, f: Array, weights: Array) -> Array:
        if self.matrix() is not None or np.iscomplexobj(f):
            return as_array(super().primal_product(f, weights))
        precision = self.codomain.dtype if self.span.tolerates_single else float
        return self._normal(f, weights, np.zeros(f.shape[:-1]), precision)

    def centred_product(self, f: Array, weights: Array, lam: float, column: Array) -> Array:
        """The mean of Af can dwarf the rest, so float32 needs it taken out between the products."""
        total = self._per_row(weights).sum()
        is_single = self._rough and total * self.span.single_noise < _SINGLE_NOISE * lam
        if not is_single or self.matrix() is not None or np.iscomplexobj(f):
            return as_array(super().centred_product(f, weights, lam, column))
        mean = f @ column / np.sqrt(total)
        return self._normal(f, weights, mean, np.float32)

    def _normal(self, f: Array, weights: Array, mean: Array, precision: Any) -> Array:
        """AᴴW(Af − mean). Only this may take float32 values, so no certificate rests on them."""
        c = self.span.coefficients(to_device_of(f, self.points))
        values = self._expansion.normal(c, self._per_row(weights), mean, precision)
        return to_device_of(in_precision(self.span.coordinates(values), f.dtype), f)

    def primal_preconditioner(self, weights: Array, lam: float) -> Map:
        """The inverse of covariance + λ, which is what remains of AᴴWA + λ beside an intercept.

        Without one, the mean feature is a single large eigenvalue, which CG removes in a step.
        """
        total = self._per_row(weights).sum()
        _, gram, is_raw = self._covariance(self._per_row(weights) / total, lam / total)
        return (raw_solve if is_raw else shifted_solve)(self.span, gram, lam, total)

    def preconditioner_slack(self, weights: Array, lam: float) -> float | None:
        weights = self._per_row(weights)
        total = weights.sum()
        shares, gram, is_raw = self._covariance(weights / total, lam / total)
        if np.any(shares > 1.01 * weights / total):
            return None
        depth = math.ceil(np.count_nonzero(shares) / bucket_count(self.span, len(self.points)))
        return slack(self.span, None if is_raw else gram, lam, total, depth)

    def _covariance(self, shares: Array, lam: float) -> _Sketch:
        """Kept for the next λ, and for Newton steps that move the weights little."""
        known = self._sketch
        is_raw = not on_device(self.points) and self.span.raw_noise < _RAW_NOISE * lam
        if known is None or known.is_raw > is_raw or np.abs(shares - known.shares).sum() > _DRIFT:
            buckets = bucket_count(self.span, len(self.points))
            gram, _ = covariance(self.span, self.points, shares, buckets, is_raw)
            self._sketch = known = _Sketch(shares, gram, is_raw)
        return known

    def matrix(self) -> Array | None:
        (n, d), m = self.points.shape, len(self.span)
        if self._stored is None and n * m <= _STORED_ENTRIES * (8 if m <= 10 * d else 1):
            stored = np.empty((n, m), like=self.points)

            def fill(rows: slice) -> None:
                stored[rows] = self.span.features(self.points[rows])

            blas_map(fill, spans(n, 512), on=self.points)
            self._stored = stored
        return self._stored

    def equal_rows(self) -> Array | None:
        return repeats(to_host(self.points))

    def _per_row(self, weights: Any) -> Array:
        rows = to_device_of(np.reshape(1.0 if weights is None else weights, -1), self.points)
        return np.broadcast_to(rows, (len(self.points),))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stored": None, "_sketch": None}


def require_room(
    centers: int, remedy: str = "Use fewer centres, or Sampling.", on: Any = None
) -> None:
    what = f"Nyström's method with {centers:,} centres"
    require_memory(8 * MATRICES * centers**2, what, remedy, on)


def _require_slopes(span: Span, candidates: Array) -> None:
    """These kernels hold every linear function, but rounding may have hidden some from the span."""
    kernel = span.kernel
    has_slopes = isinstance(kernel, Linear) or (isinstance(kernel, Polynomial) and kernel.offset)
    if not has_slopes or len(span) == len(candidates):
        return
    X, basis = (to_host(x) - to_host(x[0]) for x in (candidates, span.features(candidates)))
    X, basis = (x * safe_divide(1, np.linalg.norm(x, axis=0)) for x in (X.astype(float), basis))
    missed = np.linalg.norm(X - basis @ np.linalg.lstsq(basis, X)[0], axis=0)
    if missed.max() > 0.01:
        raise ValueError(
            f"Feature {missed.argmax()} is lost to rounding in the inner products of {kernel}, "
            "since the features lie far from 0 or have very different units. Standardise them."
        )


def _checked_in_blocks(X: ArrayLike) -> Array:
    """X as rows, in its own memory and type, once every block has passed for points."""
    points = as_array(require_dense(X, "X"), "X")
    points = points.reshape(-1, 1) if points.ndim < 2 else points
    if len(points) == 0:
        raise ValueError("X has no rows, so there is nothing to sample. Pass at least one point.")
    for rows in row_blocks(points):
        as_points(points[rows], f"X[{rows.start}:{rows.stop}]")
    return points
