"""What the regressor and the classifier share: from a table to one call of a solver."""

import math
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from invprob.compute.arrays import Array, floating
from invprob.compute.device import on_device, to_device, to_device_of, to_host
from invprob.core.options import require_number, require_option
from invprob.core.solution import Solution
from invprob.estimators import inputs, sensitivity, settings, sparse, uncertainty
from invprob.estimators.accuracy import solve_to_signal
from invprob.estimators.encoding import Encoding, Layout
from invprob.estimators.evidence import Evidence
from invprob.estimators.lazy import Method
from invprob.estimators.rows import Rows
from invprob.estimators.tuning import Tuned, tune
from invprob.functions.losses import Logistic, Loss, Softmax
from invprob.rkhs import kernels
from invprob.rkhs.centers import SELECTIONS, draw
from invprob.rkhs.function import Block, KernelFunction
from invprob.rkhs.kernel import Kernel, require_room_for_values
from invprob.rkhs.nystrom import Nystrom
from invprob.rkhs.points import frozen, row_blocks
from invprob.rkhs.sampling import Sampling
from invprob.rkhs.space import RKHS
from invprob.rkhs.standardized import Frame, recentred
from invprob.solvers.tikhonov import tikhonov

_CONVEX_TOL = 1e-4
_FEWEST_ROWS = 40  # for λ to be validated


def all_or_nothing(fit: Method) -> Method:
    """A fit replaces every fitted attribute, or none of them if it fails or is interrupted."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__
        self.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


class KernelModel(BaseEstimator):  # type: ignore[misc]
    """Subclasses hold the parameters, turn y into targets, and name the loss."""

    kernel: Any
    bandwidth: Any
    lam: Any
    centers: Any
    fit_intercept: bool
    standardize: bool
    selection: str
    memory: float
    tol: float | None
    random_state: Any
    device: str | None
    fit_kernel: bool
    encoding_: Encoding | None
    _pilot_layout: Layout | None = None
    _sparse_rows: Any = None

    def _loss(self, rows: Rows, unexplained: float) -> tuple[Loss, float]:
        """The loss and its typical curvature, if ridge regression leaves this share of variance."""
        raise NotImplementedError

    def _checked(self, X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array, Array]:
        """The features, y and the weights on the host, and an array on the device of the fit."""
        on = to_device(to_device_of([0.0], X), self.device)
        if on_device(on) and self._is_precomputed:
            raise ValueError(
                'With kernel="precomputed" there are no kernel values for a device to compute. '
                "Pass a NumPy matrix, and leave device out."
            )
        return *inputs.training_set(self, X, y, weights), on

    def _fit(
        self, X: Array, rows: Rows, proxy: Rows, is_square: bool, is_batch: bool, on: Array
    ) -> tuple[Sampling | Nystrom, Solution]:
        """Fit `rows`, with the kernel under which `proxy` is most probable."""
        require_option(self.selection, SELECTIONS, "selection")
        lam = None if settings.is_auto(self.lam, "lam") else require_number(self.lam, "lam")
        count = settings.center_count(self.centers, len(rows.index), self.memory, on)
        rng = settings.generator(self.random_state)
        if not is_square and count is None:
            # Folds and inexact steps would otherwise make the fit depend on the rows' order.
            rows = rows.take(np.lexsort([*rows.targets, *X[rows.index].T]))
        # A model on m centres resolves about as much as an exact one on a few times m rows.
        size = min(max(4 * (count or settings.EXACT_ROWS), 1000), settings.EXACT_ROWS)
        ridge_lam = lam and lam / self._loss(rows, 1 / 4)[1]
        kernel, X, tuned = self._tuned(X, rows, proxy, ridge_lam, is_square, size, rng)
        self.loss_, curvature = self._loss(rows, tuned.unexplained)
        rows = rows if is_batch else replace(rows, targets=rows.targets[0])
        A, targets = self._operator(kernel, X, rows, count, rng, on)

        # Held-out rows say nothing if a few of them carry the weight, or if they are repeats.
        can_validate = 1 / np.sum(rows.weights**2) >= max(_FEWEST_ROWS, proxy.draws.sum() / 4)
        can_validate &= not isinstance(self.loss_, Logistic | Softmax)  # the evidence is theirs
        guess = tuned.lam if is_square else max(tuned.lam, tuned.modest_lam)
        start, chosen = None, lam or guess * curvature
        if lam is None and not is_square and can_validate:
            if len(rows.index) <= size:
                start = self._validated(A, targets, chosen)
                chosen = start.lam
            else:
                sample = rows.take(draw(rows.weights, size, rng)[0])
                exact = self._operator(kernel, X, sample, None, rng, on)
                chosen = self._validated(*exact, chosen).lam

        def solve(last: Solution | None, tol: float | None) -> Solution:
            options: dict[str, Any] = {"bias": self._bias, "tol": tol}
            if is_square:
                return tikhonov(A, targets, chosen, x0=last and last.f, **options)
            from invprob.solvers.minimize import minimize

            # Unlike coordinate descent, it is the same for any order of the rows.
            options["method"] = "newton" if len(rows.index) < _FEWEST_ROWS else "auto"
            return minimize(A, targets, chosen, loss=self.loss_, x0=last or start, **options)

        if self.tol is None and isinstance(A, Nystrom):
            solution = solve_to_signal(solve, A, self.loss_, X, rows)
        else:
            solution = solve(None, _CONVEX_TOL if self.tol is None and not is_square else self.tol)
        self._keep(A, solution, every_center=is_square)
        return A, solution

    def _validated(self, A: Sampling | Nystrom, targets: Array, guess: float) -> Solution:
        """A rough fit at the λ with the least held-out loss, as `minimize` would choose it."""
        from invprob.choosing.convex.validation import validate
        from invprob.convex.problem import ConvexProblem
        from invprob.functions.penalties import Quadratic

        problem = ConvexProblem(A, targets, loss=self.loss_, penalty=Quadratic(), bias=self._bias)
        problem.require_minimiser()
        return validate(problem, start=guess, tol=settings.NYSTROM_TOL)

    def _tuned(
        self,
        X: Array,
        rows: Rows,
        proxy: Rows,
        lam: float | None,
        is_square: bool,
        size: int,
        rng: np.random.Generator,
    ) -> tuple[Kernel, Array, Tuned]:
        """The kernel, the points that it takes, and what the search on `size` rows found."""
        kernel, search = settings.kernel_for(self, X)
        scaled = None
        if self._is_sparse:
            kernel, search = sparse.kernel_for(self, self._sparse_rows)
        elif self._is_precomputed:
            X = np.arange(len(X), dtype=float)[:, None]
        elif self.standardize:
            frame = Frame.of(X, rows.index)
            scaled = frame.standardized(kernel, frame.moments(X, rows.index, rows.weights))
        elif self._bias and isinstance(kernel, kernels.Linear):
            scaled = recentred(kernel, X[rows.index[:: len(rows.index) // 256 + 1]])
        tuned = Tuned(kernel, getattr(kernel, "bandwidth", None), math.nan, 1.0)
        if search or lam is None:
            sample = proxy.take(rng.permutation(draw(proxy.weights, size, rng)[0]))
            points = scaled.transform(X[sample.index]) if scaled else X[sample.index].astype(float)
            has_labels = is_classifier(self) and not is_square
            evidence = Evidence(points, sample, self._bias, has_labels)
            tuned = tune(kernel, search, lam, evidence, self._layout.group, self._is_robust)
        self.bandwidth_ = np.array(tuned.bandwidth)[()]
        return replace(scaled, kernel=tuned.kernel) if scaled else tuned.kernel, X, tuned

    def _operator(
        self, kernel: Kernel, X: Array, rows: Rows, count: int | None, rng: Any, on: Array
    ) -> tuple[Sampling | Nystrom, Array]:
        index, targets, weights = rows.index, rows.targets, rows.weights
        if count is None:
            X = X if np.array_equal(index, np.arange(len(X))) else X[index]
            return Sampling(RKHS(kernel), to_device_of(X, on), weights), to_device_of(targets, on)
        if len(index) < len(X) and len(index) * X[0].nbytes <= self.memory * 1e9 / 8:
            X = X[index]
        elif len(index) < len(X):  # too large to copy, so the rows to drop get weight 0
            targets, weights = np.repeat(targets[..., :1], len(X), axis=-1), np.zeros(len(X))
            targets[..., index], weights[index] = rows.targets, rows.weights
        centers = self._given_centers() if np.ndim(self.centers) else count
        X, targets = to_device_of(X, on), to_device_of(targets, on)
        options = {"selection": self.selection, "rough": self.tol is None, "rng": rng}
        A = Nystrom(RKHS(kernel), X, centers, weights, **options)
        return A, targets

    def _given_centers(self) -> Any:
        """Rows of a raw table are encoded like it."""
        if self.encoding_ and np.shape(self.centers)[1:] == (self.n_features_in_,):
            return self.encoding_.transform(inputs.checked(self.centers))
        return self.centers

    def _keep(self, A: Sampling | Nystrom, solution: Solution, every_center: bool) -> None:
        f = (A.function(solution.f) if isinstance(A, Nystrom) else solution.f).to_device_of(None)
        [block] = f.blocks
        used = block.coefficients.reshape(-1, len(block.points)).any(axis=0)
        self._masses = uncertainty.masses(A)
        if used.any() and not every_center:
            self._masses = self._masses[used]
            block = Block(frozen(block.points[used]), block.coefficients[..., used])
        # The precomputed matrix is not kept: its centres are the numbers of its columns.
        self.function_ = KernelFunction(
            kernels.Linear() if self._is_precomputed else f.kernel, [block]
        )
        self.intercept_ = np.asarray(to_host(solution.bias), float)[()]
        self.method_ = "nystrom" if isinstance(A, Nystrom) else "exact"
        self.lam_, self.converged_, self.gap_ = solution.lam, solution.converged, solution.gap
        self.objective_, self.n_iter_ = solution.objective, solution.iterations

    def gradient(self, X: Any) -> Any:
        """The derivatives of f, of shape (rows, columns) or (rows, columns, classes).

        They are per unit of the column, per day for times, and per step for ordered levels. Other
        levels and gaps give NaN.
        """
        check_is_fitted(self)
        encoding, f = self._column_encoding, partial(self._evaluate, f=self.function_)
        return sensitivity.gradient(f, inputs.features(self, X), encoding, self.centers_)

    @property
    def feature_importances_(self) -> Array:
        """For each column, the mean squared change in f when it is taken from another row.

        They are scaled to add up to 1. Each reading takes a prediction for each column.
        """
        check_is_fitted(self)
        encoding, f = self._column_encoding, partial(self._evaluate, f=self.function_)
        source, count = encoding.layout.source, len(encoding.columns)
        return sensitivity.importances(f, self.centers_, self._masses, source, count)

    @property
    def _column_encoding(self) -> Encoding:
        if self._is_precomputed or self._is_sparse:
            raise AttributeError(
                "Derivatives and importances need dense columns, which a precomputed kernel or "
                "wide sparse X does not give. Fit a named kernel to dense X."
            )
        return self.encoding_ or Encoding.of_numbers(np.zeros(self.n_features_in_))

    def _values(self, X: Any) -> tuple[Array, Array, KernelFunction]:
        """The points, f + intercept there with the outputs last and in their precision, and f."""
        check_is_fitted(self)
        f, points = self.function_, inputs.features(self, X)
        if self._is_sparse:
            f, points = sparse.with_rows(f, points)
        values = self._evaluate(points, f.to_device_of(X))
        return points, values.astype(floating(points.dtype), copy=False), f

    def _evaluate(self, X: Array, f: KernelFunction) -> Array:
        require_room_for_values(np.size(self.intercept_), X)
        if self._is_precomputed:
            values = self.dual_coef_ @ X[:, self.centers_[:, 0].astype(int)].T
        else:
            parts = [to_host(f.evaluate(X[rows])) for rows in row_blocks(X)]
            values = np.concatenate(parts, axis=-1)
        return np.asarray(values.T + self.intercept_)

    @property
    def _layout(self) -> Layout:
        if self.encoding_:
            return self.encoding_.layout
        return self._pilot_layout or Layout.of_numbers(
            1 if self._is_sparse else self.n_features_in_
        )

    @property
    def _is_sparse(self) -> bool:
        kernel = getattr(self, "function_", None) and self.function_.kernel
        return self._sparse_rows is not None or isinstance(kernel, sparse.OnSparseRows)

    def _fitted(self) -> Self:
        """The end of a fit, after which a kernel on sparse rows needs only its centres."""
        if self._is_sparse:
            self.function_ = sparse.with_own_rows(self.function_, self.n_features_in_)
            del self._sparse_rows
        return self

    @property
    def kernel_(self) -> Kernel:
        """The kernel that was used, with all that was learned of the features' scales."""
        kernel = self.function_.kernel
        return kernel.kernel if isinstance(kernel, sparse.OnSparseRows) else kernel

    @property
    def settings_(self) -> dict[str, Any]:
        """The parameters that ask for this kernel and λ again, with nothing left to choose."""
        kernel = self.kernel if self._is_precomputed else self.kernel_
        fixed = {"bandwidth": "auto", "standardize": False, "fit_kernel": False}
        return {"kernel": kernel, "lam": self.lam_, **fixed}

    @property
    def centers_(self) -> Array:
        return self.function_.blocks[0].points

    @property
    def dual_coef_(self) -> Array:
        return self.function_.blocks[0].coefficients

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _is_robust(self) -> bool:
        """Whether the loss all but ignores outlying targets."""
        return False

    @property
    def _bias(self) -> bool:
        return bool(self.fit_intercept)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "function_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.allow_nan = tags.input_tags.sparse = not self._is_precomputed
        return tags
