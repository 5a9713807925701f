"""A blur that changes over the field: a grid of psfs, interpolated linearly."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, finite_array, in_precision, trailing
from invprob.compute.constant import Constant
from invprob.compute.device import contiguous, to_host
from invprob.core.operator import LinearOperator
from invprob.core.options import require_option
from invprob.core.space import ShapeLike, as_shape
from invprob.operators.convolution import Convolution, folded_margins

_PADDING = {"periodic": "wrap", "reflect": "symmetric", "zero": "constant"}


class _Patch(NamedTuple):
    """The outputs to which one psf contributes, their weights, and the inputs that they see."""

    outputs: tuple[slice, ...]
    weights: Constant
    inputs: tuple[slice, ...]
    blur: Convolution


class VaryingConvolution(LinearOperator):
    """Af = Σₖ wₖ·(psfs[k] ∗ f), where the weights wₖ interpolate linearly between grid points.

    Each output is thus blurred by the psf interpolated at its own place, and beyond the outermost
    points by theirs. Psfs of sum 1 leave a flat scene flat. A product costs a few convolutions of
    the whole image, however many psfs there are, while they are smaller than the grid's cells.

    Args:
        psfs: The grid's axes and then the psf's, such as (3, 4, 25, 25) for 3 × 4 psfs on an
            image. Each has its origin at its shape // 2. They are not normalised.
        shape: That of f and of Af.
        boundary: "reflect", "periodic" or "zero", as in `Convolution`.
        positions: For each axis, the rising pixel coordinates of the grid's points. By default
            they are the centres of equal cells.

    >>> A = VaryingConvolution([[0, 1, 0], [0.5, 0, 0.5]], 8, positions=[[2, 5]])
    >>> (A @ np.array([0, 1, 0, 0, 0, 0, 1, 0])).round(9) + 0
    array([0. , 1. , 0. , 0. , 0. , 0.5, 0. , 0.5])
    """

    trusted = batched = True

    def __init__(
        self,
        psfs: ArrayLike,
        shape: ShapeLike,
        boundary: str = "reflect",
        *,
        positions: Sequence[ArrayLike] | None = None,
    ) -> None:
        self.psfs = in_precision(to_host(finite_array(psfs, "psfs")), float).copy()
        self.boundary, shape = require_option(boundary, _PADDING, "boundary"), as_shape(shape)
        if self.psfs.ndim != 2 * len(shape) or not self.psfs.size:
            raise ValueError(
                f"psfs has shape {self.psfs.shape} but f has shape {shape}. Give {len(shape)} axes "
                f"for the grid and then {len(shape)} for a psf, of length 1 where nothing changes."
            )
        if self.psfs.dtype.kind == "c":
            raise ValueError("psfs is complex. Add the operators of its two parts, as A + 1j * B.")
        self.positions = _checked_positions(positions, self.psfs.shape[: len(shape)], shape)
        self._margins = [(n - 1 - n // 2, n // 2) for n in self.psfs.shape[len(shape) :]]
        super().__init__(shape, shape)
        self._patches = list(self._laid_out())

    def part(self, window: tuple[slice, ...]) -> "VaryingConvolution":
        """The same blur for the crop f[window]."""
        spans = [range(n)[part] for n, part in zip(self.domain.shape, window, strict=True)]
        if any(span.step != 1 for span in spans):
            raise ValueError(f"window is {window}. Give slices without a step.")
        positions = [along - span.start for along, span in zip(self.positions, spans, strict=True)]
        shape = [len(span) for span in spans]
        return VaryingConvolution(self.psfs, shape, self.boundary, positions=positions)

    def approximation(self) -> Convolution:
        """The convolution with the mean psf."""
        mean = self.psfs.mean(axis=tuple(range(self.domain.ndim)))
        return Convolution(mean, self.domain.shape, self.boundary)

    def _weights(self) -> Iterator[tuple[Shape, tuple[slice, ...], Array]]:
        """For each psf that acts: its index k, the window in which wₖ is not 0, and wₖ there."""
        shape = self.domain.shape
        for index in np.ndindex(self.psfs.shape[: len(shape)]):
            hats = [
                np.interp(np.arange(n), points, np.arange(len(points)) == k)
                for n, points, k in zip(shape, self.positions, index, strict=True)
            ]
            if all(hat.any() for hat in hats):
                window = tuple(
                    slice(int(at[0]), int(at[-1]) + 1) for at in map(np.flatnonzero, hats)
                )
                yield index, window, functools.reduce(np.multiply.outer, [h[h > 0] for h in hats])

    def _laid_out(self) -> Iterator[_Patch]:
        for index, outputs, weights in self._weights():
            psf = self.psfs[index]
            inputs = tuple(
                slice(part.start, part.stop + n - 1)
                for part, n in zip(outputs, psf.shape, strict=True)
            )
            blur = Convolution(psf, [part.stop - part.start for part in inputs], "valid")
            yield _Patch(outputs, Constant(weights), inputs, blur)

    def _forward(self, f: Array) -> Array:
        batch = [(0, 0)] * (f.ndim - self.domain.ndim)
        padded = np.pad(f, batch + self._margins, _PADDING[self.boundary])  # type: ignore[call-overload]
        g = np.zeros_like(f)
        for outputs, weights, inputs, blur in self._patches:
            g[trailing(outputs)] += weights.like(f) * blur.apply(padded[trailing(inputs)])
        return g

    def _adjoint(self, g: Array) -> Array:
        shape = self.domain.shape
        grid = tuple(n + sum(margins) for n, margins in zip(shape, self._margins, strict=True))
        f = np.zeros(g.shape[: -len(shape)] + grid, g.dtype, like=g)
        for outputs, weights, inputs, blur in self._patches:
            f[trailing(inputs)] += blur.apply_transpose(weights.like(g) * g[trailing(outputs)])
        return contiguous(folded_margins(f, self._margins, _PADDING[self.boundary]))


def _checked_positions(
    positions: Sequence[ArrayLike] | None, grid: Shape, shape: Shape
) -> list[Array]:
    if positions is None:
        return [(np.arange(k) + 0.5) * n / k - 0.5 for k, n in zip(grid, shape, strict=True)]
    points = [to_host(finite_array(along, "positions")) for along in positions]
    if [x.shape for x in points] != [(k,) for k in grid] or any(
        np.any(np.diff(x) <= 0) for x in points
    ):
        raise ValueError(
            f"positions does not fit a grid of {grid} psfs. Give one list for each axis, with a "
            "rising pixel coordinate for each of the grid's points along it."
        )
    return points
