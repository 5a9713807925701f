"""Fast transforms over the trailing axes of an array, threaded when they are large."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.blas import serial_blas
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, contiguous, on_device
from invprob.compute.threads import thread_count

_THREADED_SIZE = 2**16
# An array with so many numbers on such short axes is worth a dense matrix for each axis.
_STOUT_SIZE, _STOUT_LENGTH = 2**15, 224
_LITTLE_WORK = 2**16  # multiply-adds, which take less time than a call of SciPy's transform


def fast_length(n: int, slack: float = math.inf) -> int:
    """The smallest length of at least n whose transform is fast.

    If that exceeds n by more than `slack`, one with the slower factors 7 and 11 is taken.
    """
    from scipy.fft import next_fast_len

    length = int(next_fast_len(n, real=True))
    return length if length - n <= slack else int(next_fast_len(n))


def workers(size: int) -> int:
    """How many threads a transform of so many numbers is worth."""
    return thread_count() if size >= _THREADED_SIZE else 1


def fourier(x: Array, shape: Shape, half: bool) -> Array:
    """The unitary DFT of x padded with zeros to `shape`; only the half that real x needs."""
    if on_device(x):
        return _on_device("rfftn" if half else "fftn", x, shape)
    from scipy import fft

    transform = fft.rfftn if half else fft.fftn
    threads = workers(math.prod(x.shape[: -len(shape)] + shape))
    return np.asarray(transform(x, shape, range(-len(shape), 0), "ortho", workers=threads))


def inverse_fourier(coefficients: Array, shape: Shape, half: bool) -> Array:
    """The inverse of `fourier`. It overwrites `coefficients`."""
    if on_device(coefficients):
        return _on_device("irfftn" if half else "ifftn", coefficients, shape)
    from scipy import fft

    options = {"norm": "ortho", "overwrite_x": True, "workers": workers(coefficients.size)}
    # In two calls, because irfftn would first copy its input.
    x = fft.ifftn(coefficients, axes=range(-len(shape), -half), **options)
    return np.asarray(fft.irfft(x, shape[-1], **options) if half else x)


def cosine(x: Array, ndim: int, inverse: bool = False) -> Array:
    """The orthonormal DCT-II, or its inverse, which overwrites x."""
    if on_device(x):
        for axis in range(-ndim, 0):
            x = _cosine_by_fourier(x.swapaxes(axis, -1), inverse).swapaxes(axis, -1)
        return contiguous(x)
    if x.dtype.kind == "f" and 0 < x.size * max(x.shape[-ndim:]) <= _LITTLE_WORK:
        return _cosine_by_products(x, ndim, inverse)
    if x.dtype.kind == "f" and _is_stout(x, x.shape[-ndim:]):
        with serial_blas():
            return _cosine_by_products(x, ndim, inverse)
    from scipy import fft

    transform = fft.idctn if inverse else fft.dctn
    return np.asarray(
        transform(
            x, axes=range(-ndim, 0), norm="ortho", overwrite_x=inverse, workers=workers(x.size)
        )
    )


def along(name: str, x: Any, length: int, axis: int = -1) -> Array:
    """NumPy's "fft", "ifft" or "rfft" along one axis, padded to `length`. It may overwrite x."""
    if on_device(x):
        return as_array(getattr(x.xp.fft, name)(x.native, n=length, axis=axis))
    from scipy import fft

    return np.asarray(
        getattr(fft, name)(x, length, axis, overwrite_x=True, workers=workers(x.size))
    )


def _on_device(name: str, x: Any, shape: Shape) -> Array:
    transform, axes = getattr(x.xp.fft, name), tuple(range(-len(shape), 0))
    return contiguous(x.result(transform(x.native, s=tuple(shape), axes=axes, norm="ortho")))


def _is_stout(x: Array, lengths: Shape) -> bool:
    if x.size < _STOUT_SIZE or max(lengths) > _STOUT_LENGTH:
        return False
    # In single precision, products that stay in the cache beat even the fastest lengths.
    is_cached = x.itemsize == 4 and x.size <= 2**19 and 2 * max(lengths) <= _STOUT_LENGTH
    return is_cached or any(fast_length(n) != n for n in lengths)


def _cosine_by_products(x: Array, ndim: int, inverse: bool) -> Array:
    """Up to four times as fast as transforms of lengths with large prime factors."""
    shape = x.shape
    if ndim == 1:
        return as_array(x @ _cosines(shape[-1], inverse).like(x))
    for n in shape[-ndim:]:
        # Each product moves the axis that it transforms to the end.
        x = x.reshape(*shape[:-ndim], n, -1).swapaxes(-1, -2) @ _cosines(n, inverse).like(x)
    return x.reshape(shape)


@lru_cache(16)
def _cosines(n: int, inverse: bool) -> Constant:
    from scipy import fft

    return Constant((fft.idct if inverse else fft.dct)(np.eye(n), norm="ortho"))


def _cosine_by_fourier(x: Array, inverse: bool) -> Array:
    """Along the last axis, as a DFT of twice the length: the array API has no DCT."""
    if x.dtype.kind == "c":
        return _cosine_by_fourier(x.real, inverse) + 1j * _cosine_by_fourier(x.imag, inverse)
    n = x.shape[-1]
    phases = _half_sample_shift(n, inverse).like(x)
    if inverse:
        return inverse_fourier(x * phases, (2 * n,), True)[..., :n]
    return as_array((fourier(x, (2 * n,), True)[..., :n] * phases).real)


@lru_cache(16)
def _half_sample_shift(n: int, inverse: bool) -> Constant:
    phases = np.exp((1j if inverse else -1j) * np.pi * np.arange(n) / (2 * n))
    phases[1:] *= 1 if inverse else 2
    phases[0] = math.sqrt(2)
    return Constant(phases)


def transfer_function(kernel: Array, centre: Shape, shape: Shape, half: bool) -> Array:
    """The eigenvalues of periodic convolution with `kernel` on a grid of this shape.

    Each axis is brought to its full length only just before it is transformed, so a small
    kernel costs about half of a transform of the grid.
    """
    for axis in reversed(range(kernel.ndim)):
        n = shape[axis]
        wrapped = np.zeros(
            (*kernel.shape[:axis], n, *kernel.shape[axis + 1 :]), kernel.dtype, like=kernel
        )
        source, target = np.moveaxis(kernel, axis, 0), np.moveaxis(wrapped, axis, 0)
        for start in range(0, len(source), n):
            lap = source[start : start + n]
            target[(np.arange(len(lap)) - centre[axis]) % n] += lap
        kernel = along("rfft" if half and axis == kernel.ndim - 1 else "fft", wrapped, n, axis)
    return contiguous(kernel)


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
