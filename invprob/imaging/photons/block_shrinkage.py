"""Shrinkage of the DCT of blocks, which removes noise and keeps thin structures."""

import math

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.blas import blas_map
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, on_device
from invprob.compute.threads import spans

BLOCK = 8
_CACHED = 2**17  # values in a slab, so that the passes over it stay in the cache


def slabs(x: Array, multiple: int = 1, shift: int = 0) -> list[slice]:
    """Parts of the first axis, for threads. They end `shift` before a multiple of `multiple`."""
    rows = len(x) + shift if on_device(x) else max(1, _CACHED * len(x) // x.size)
    parts = spans(len(x) + shift, math.ceil(rows / multiple) * multiple)
    return [slice(max(part.start - shift, 0), part.stop - shift) for part in parts]


class BlockShrinkage:
    """Each coefficient but a block's mean is soft-thresholded, and then divided by
    1 + curvature·Σₐ(2·sin(kₐ/2))⁴: the prox of a penalty on second differences."""

    def __init__(self, shape: Shape, threshold: float, curvature: float) -> None:
        from scipy import fft

        self._sides = [min(BLOCK, n) for n in shape]
        self._cosines = [Constant(fft.dct(np.eye(n), norm="ortho", axis=0)) for n in self._sides]
        angles = np.ix_(*(np.pi * np.arange(n) / n for n in self._sides))
        roughness = np.asarray(sum((2 * np.sin(angle / 2)) ** 4 for angle in angles))
        self._gains = self._tiled(1 / (1 + curvature * roughness), shape)
        self._thresholds = self._tiled(threshold * (roughness > 0), shape)

    def _tiled(self, block: Array, shape: Shape) -> Constant:
        """Repeated along the last axis, since short rows are slow to broadcast."""
        block = np.tile(block, shape[-1] // self._sides[-1] + 2)
        return Constant(np.expand_dims(block, tuple(range(0, 2 * block.ndim - 2, 2))))

    def __call__(self, x: Array, turn: int) -> None:
        """Shrink x in place. The blocks move with each `turn`, so that they leave no pattern."""
        shifts = [
            ((2 * axis + 3) * turn + axis * (turn // BLOCK)) % n
            for axis, n in enumerate(self._sides)
        ]

        def shrink(rows: slice) -> None:
            before = [0 if rows.start else shifts[0], *shifts[1:]]
            x[rows] = self._shrunk(x[rows], before)

        blas_map(shrink, slabs(x, self._sides[0], shifts[0]), x)

    def _shrunk(self, x: Array, before: list[int]) -> Array:
        after = [-(n + b) % side for n, b, side in zip(x.shape, before, self._sides, strict=True)]
        z = self._transformed(np.pad(x, list(zip(before, after, strict=True)), "symmetric"))
        shape, width = z.shape, z.shape[-1]
        blocks = zip(shape[:-1], self._sides[:-1], strict=True)
        z = z.reshape(*(m for n, side in blocks for m in (n // side, side)), width)
        limit = self._thresholds.like(z)[..., :width]
        z -= np.maximum(np.minimum(z, limit), -limit)
        z *= self._gains.like(z)[..., :width]
        whole = self._transformed(z.reshape(shape), inverse=True)
        return whole[tuple(slice(b, b + n) for b, n in zip(before, x.shape, strict=True))]

    def _transformed(self, x: Array, inverse: bool = False) -> Array:
        shape = x.shape
        for axis, (side, cosines) in enumerate(zip(self._sides, self._cosines, strict=True)):
            matrix = cosines.like(x).T if inverse else cosines.like(x)
            if axis < len(shape) - 1:
                x = matrix @ x.reshape(-1, side, math.prod(shape[axis + 1 :]))
            else:
                x = x.reshape(-1, side) @ matrix.T
        return as_array(x.reshape(shape))
