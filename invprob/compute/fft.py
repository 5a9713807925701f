"""Fast transforms over the trailing axes of an array, threaded when they are large."""

import math

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.threads import thread_count

_THREADED_SIZE = 2**16


def fast_length(n: int) -> int:
    """The smallest length of at least n whose transform is fast."""
    from scipy.fft import next_fast_len

    return int(next_fast_len(n, real=True))


def workers(size: int) -> int:
    """How many threads a transform of so many numbers is worth."""
    return thread_count() if size >= _THREADED_SIZE else 1


def fourier(x: Array, shape: Shape, half: bool) -> Array:
    """The unitary DFT of x padded with zeros to `shape`; only the half that real x needs."""
    from scipy import fft

    transform = fft.rfftn if half else fft.fftn
    threads = workers(math.prod(x.shape[: -len(shape)] + shape))
    return np.asarray(transform(x, shape, range(-len(shape), 0), "ortho", workers=threads))


def inverse_fourier(coefficients: Array, shape: Shape, half: bool) -> Array:
    """The inverse of `fourier`. It overwrites `coefficients`."""
    from scipy import fft

    options = {"norm": "ortho", "overwrite_x": True, "workers": workers(coefficients.size)}
    # In two calls, because irfftn would first copy its input.
    x = fft.ifftn(coefficients, axes=range(-len(shape), -half), **options)
    return np.asarray(fft.irfft(x, shape[-1], **options) if half else x)


def cosine(x: Array, ndim: int, inverse: bool = False) -> Array:
    """The orthonormal DCT-II, or its inverse, which overwrites x."""
    from scipy import fft

    transform = fft.idctn if inverse else fft.dctn
    return np.asarray(
        transform(
            x, axes=range(-ndim, 0), norm="ortho", overwrite_x=inverse, workers=workers(x.size)
        )
    )


def transfer_function(kernel: Array, centre: Shape, shape: Shape, half: bool) -> Array:
    """The eigenvalues of periodic convolution with `kernel` on a grid of this shape.

    Each axis is brought to its full length only just before it is transformed, so a small
    kernel costs about half of a transform of the grid.
    """
    from scipy import fft

    for axis in reversed(range(kernel.ndim)):
        n = shape[axis]
        wrapped = np.zeros((*kernel.shape[:axis], n, *kernel.shape[axis + 1 :]), kernel.dtype)
        source, target = np.moveaxis(kernel, axis, 0), np.moveaxis(wrapped, axis, 0)
        for start in range(0, len(source), n):
            lap = source[start : start + n]
            target[(np.arange(len(lap)) - centre[axis]) % n] += lap
        transform = fft.rfft if half and axis == kernel.ndim - 1 else fft.fft
        kernel = transform(wrapped, axis=axis, overwrite_x=True, workers=workers(wrapped.size))
    return kernel


def cosine_symbol(kernel: Array, centre: Shape, shape: Shape) -> Array:
    """The eigenvalues in the DCT-II of convolution with the kernel's part that is even along
    each axis: Σⱼ kernel[j]·Πₐ cos(π(jₐ − centreₐ)kₐ/nₐ)."""
    from scipy import fft

    for axis in reversed(range(kernel.ndim)):
        n = shape[axis]
        source = np.moveaxis(kernel, axis, 0)
        distance = n - abs((np.arange(len(source)) - centre[axis]) % (2 * n) - n)
        folded = np.zeros((n + 1, *source.shape[1:]), kernel.dtype)
        np.add.at(folded, distance, source)
        folded[1:n] /= 2
        cosines = fft.dct(folded, 1, axis=0, overwrite_x=True, workers=workers(folded.size))
        kernel = np.moveaxis(cosines[:n], 0, axis)
    return np.ascontiguousarray(kernel)
