"""Matrices and products of radial kernels: compiled loops, or NumPy where that is no slower.

Points are float64 arrays of shape (n, d), and `scale` multiplies each of their d features.
Those on a device go to `radial_device`.
"""

import math
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.device import on_device
from invprob.compute.loop_limits import FAR, LINE, REACH, STRIP
from invprob.compute.radial_profile import Profile, plain_matrix, values
from invprob.compute.threads import parallel_map, parallel_stream, spans

_PLAIN_ENTRIES = 2**17  # up to here, loading the compiler costs more than hundreds of plain calls
_TASK_WORK = 2**29  # multiply-adds in a task: tens of milliseconds, so that Ctrl-C is heard
_HELD_BANDS = 20  # the results of so few may all be held, which lets the caller work at once
_SINGLE_TERMS = 256  # the rounding of a longer float32 sum would exceed that of its terms
_FUSED_VECTORS = 16  # for more, a matrix product with each tile is faster
_MANY_FEATURES, _MANY_PLAIN_FEATURES = 160, 40  # from here a matrix product beats differences
_TOUCHING = 1e-7  # a distance whose square is lost to rounding
_LOST_BITS = {4: 4, 8: 8}  # what cancellation may cost a squared distance, by bytes of a number


def is_fused(X: Array, Z: Array, vectors: int = 1) -> bool:
    """Whether the products here beat those with tiles of `matrix`."""
    is_narrow = X.shape[1] < _MANY_FEATURES and vectors <= _FUSED_VECTORS
    return on_device(X) or (len(X) * len(Z) > _PLAIN_ENTRIES and is_narrow)


def matrix(profile: Profile, scale: Array, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
    """The kernel matrix, of shape (len(X), len(Z))."""
    if on_device(X):
        from invprob.compute import radial_device

        return radial_device.matrix(profile, scale, X, Z).astype(dtype, copy=False)
    many = _MANY_PLAIN_FEATURES if len(X) * len(Z) <= _PLAIN_ENTRIES else _MANY_FEATURES
    if X.shape[1] >= many and min(len(X), len(Z)) >= 16 and not profile.manhattan:
        return _from_inner_products(profile, scale, X, Z, dtype)
    return _from_differences(profile, scale, X, Z, dtype)


def _from_inner_products(
    profile: Profile, scale: Array, X: Array, Z: Array, dtype: np.dtype[Any]
) -> Array:
    """s = ‖x‖² + ‖z‖² − 2x·z about a centre. Where that cancels or overflows, differences do it."""
    centre = _centre(Z)

    def normalised(points: Array) -> Array:
        shifted: Array = np.subtract(points, centre, out=np.empty(points.shape, dtype))
        shifted *= scale.astype(dtype)
        return shifted

    with np.errstate(over="ignore", invalid="ignore"):
        x = normalised(X)
        z = x if X is Z else normalised(Z)
        of_x, of_z, s = np.vecdot(x, x), np.vecdot(z, z), x @ z.T
        s *= -2
        s += of_x[:, None]
        s += of_z
        if X is Z:
            np.fill_diagonal(s, np.inf)
        share = 2.0 ** -_LOST_BITS[dtype.itemsize]
        rows = np.flatnonzero(~(s.min(axis=1) > share * (of_x + of_z.max())))
        is_lost = ~(s[rows] > share * (of_x[rows, None] + of_z))
    rows, columns = rows[is_lost.any(axis=1)], np.flatnonzero(is_lost.any(axis=0))
    s[np.ix_(rows, columns)] = 0
    if X is Z:
        np.fill_diagonal(s, 0)
    K = values(profile, s, dtype)
    if len(rows):
        K[np.ix_(rows, columns)] = _from_differences(profile, scale, X[rows], Z[columns], dtype)
    return K


def _from_differences(
    profile: Profile, scale: Array, X: Array, Z: Array, dtype: np.dtype[Any]
) -> Array:
    if len(X) * len(Z) * max(1, X.shape[1] // _MANY_PLAIN_FEATURES) <= _PLAIN_ENTRIES:
        return plain_matrix(profile, scale, X, Z, dtype)
    from invprob.compute.radial_loops import fill_rows

    x, z, shape = _prepare(profile, scale, X, Z, dtype)
    out = np.empty((len(X), len(Z)), z.dtype)

    def fill(band: slice) -> None:
        fill_rows(out, _aligned((4, STRIP), z.dtype), x, band.start, band.stop, z, shape)

    parallel_map(fill, _bands(len(X), len(Z), X.shape[1]))
    return out.astype(dtype, copy=False)


def product(profile: Profile, scale: Array, X: Array, Z: Array, v: Array) -> Array:
    """v·K(X, Z)ᵀ for real v of shape (b, len(Z)), in v's precision. Half the work if X is Z."""
    if on_device(X):
        from invprob.compute import radial_device

        return radial_device.product(profile, scale, X, Z, v)
    from invprob.compute.radial_loops import multiply_rows

    x, z, shape = _prepare(profile, scale, X, Z, v.dtype)
    # In units of the largest coefficient, products with kernel values are not subnormal.
    _, exponent = np.frexp(np.abs(v).max(axis=1, keepdims=True))
    padded = _aligned((len(v), z.shape[0] * z.shape[2]), z.dtype)
    np.ldexp(v, -exponent, out=padded[:, : len(Z)])

    def multiply(band: slice) -> tuple[Array, Array]:
        rows = np.zeros((len(v), _round_up(band.stop - band.start, 4)))
        mirrored = _aligned((len(v), padded.shape[1] - band.start) if X is Z else (0, 0), z.dtype)
        strip = _aligned((4, STRIP), z.dtype)
        multiply_rows(rows, mirrored, strip, x, band.start, z, padded, shape)
        return rows[:, : band.stop - band.start], mirrored

    out = np.zeros((len(v), len(X)))
    bands = _bands(len(X), len(Z), X.shape[1] + len(v))
    run = parallel_map if len(bands) <= _HELD_BANDS else parallel_stream
    for band, (rows, mirrored) in zip(bands, run(multiply, bands), strict=True):
        out[:, band] += rows
        if X is Z:
            out[:, band.stop :] += mirrored[:, band.stop - band.start : len(X) - band.start]
    result: Array = np.ldexp(out, exponent).astype(v.dtype, copy=False)
    return result


def normal_product(
    profile: Profile, scale: Array, X: Array, Z: Array, v: Array, weights: Array, mean: Array
) -> Array:
    """(v·Kᵀ − mean)·diag(weights)·K with K = K(X, Z) in the precision of v, (b, len(Z))."""
    from invprob.compute.radial_loops import normal_rows

    x, z, shape = _prepare(profile, scale, X, Z, v.dtype)
    padded = _aligned((len(v), z.shape[0] * z.shape[2]), z.dtype)
    padded[:, : len(Z)] = v
    mean = mean.astype(z.dtype)
    heaviest = weights.max() or 1.0  # in these units float32 neither overflows nor underflows
    weights = np.pad(weights / heaviest, (0, -len(weights) % 4)).astype(z.dtype)

    def multiply(band: slice) -> Array:
        out, part, w = np.zeros(padded.shape), _aligned(padded.shape, z.dtype), weights[band]
        strips = _aligned((-(-len(Z) // STRIP), 4, STRIP), z.dtype)
        for rows in spans(len(w), _SINGLE_TERMS if z.dtype == np.float32 else len(w)):
            normal_rows(part, strips, x, band.start + rows.start, z, padded, mean, w[rows], shape)
            out += part
            part[...] = 0
        return out[:, : len(Z)]

    bands = _bands(len(weights), len(Z), X.shape[1] + 2 * len(v))
    return np.asarray(heaviest * sum(parallel_stream(multiply, bands)))


def group_sums(profile: Profile, scale: Array, X: Array, Z: Array, factors: Array) -> Array:
    """Σᵢ factors[g, i]·k(xᵢ, Z) over each group g of consecutive rows, on the calling thread."""
    if on_device(X):
        from invprob.compute import radial_device

        return radial_device.group_sums(profile, scale, X, Z, factors)
    from invprob.compute.radial_loops import sum_groups

    padding = (0, 0), (0, -factors.shape[1] % 4)
    X = np.pad(X.reshape(*factors.shape, -1), (*padding, (0, 0)), "edge").reshape(-1, X.shape[1])
    x, z, shape = _prepare(profile, scale, X, Z, X.dtype)
    out = _aligned((len(factors), z.shape[0] * z.shape[2]), z.dtype)
    factors = np.ascontiguousarray(np.pad(factors, padding))
    sum_groups(out, _aligned((4, STRIP), z.dtype), x, z, factors, shape)
    return out[:, : len(Z)]


def slope(profile: Profile, scale: Array, X: Array, K: Array) -> Array:
    """−dk/ds at each pair of X, whose matrix is K. At a cusp it is 0."""
    if not profile.root:
        return K
    if not profile.linear:
        r = -np.log(np.maximum(K, np.finfo(K.dtype).tiny))
        return safe_divide(K, 2 * r * (r > _TOUCHING))
    constant = 1 - 2 * profile.quadratic  # a smooth profile has linear = 1
    out = matrix(Profile(root=True, linear=profile.quadratic / constant), scale, X, X, K.dtype)
    out *= constant / 2
    return out


def _bands(rows: int, columns: int, work_per_entry: int) -> list[slice]:
    """Rows for each task. They do not depend on the number of threads, so neither do results."""
    row_work = columns * (work_per_entry + 16)
    height = min(_TASK_WORK // row_work, max(rows // 16, _TASK_WORK // 16 // row_work))
    return spans(rows, _round_up(max(height, 1), LINE // 4))


def _prepare(
    profile: Profile, scale: Array, X: Array, Z: Array, dtype: np.dtype[Any]
) -> tuple[Array, Array, tuple[Any, ...]]:
    """Panels of both sets of points, and the loops' description of the kernel.

    Points within a few bandwidths of their centre are scaled once and rounded to `dtype`. Others,
    such as timestamps, stay as they are in float64, and each difference is scaled instead.
    """
    centre = _centre(Z)

    def normalised(points: Array) -> Array:
        shifted: Array = np.subtract(points.T, centre[:, None], order="C")
        shifted *= scale[:, None]
        return shifted

    z = normalised(Z)
    x = z if X is Z else normalised(X)
    # A pair with a kernel value worth resolving is no farther out than the nearer of the two sets.
    reach = min(max(points.max(), -points.min()) for points in (x, z))
    if reach <= REACH:
        scale = np.ones_like(scale)
    else:
        x, z, dtype = X.T, Z.T, X.dtype
    packed = _pack(z, dtype)
    prescaled = bool(reach <= REACH) and not profile.manhattan
    shape = (_pack(scale[:, None], dtype), prescaled, *profile)
    return packed if X is Z else _pack(x, dtype), packed, shape


def _centre(points: Array) -> Array:
    some = points[:: len(points) // 16 + 1]
    return np.asarray(np.sort(some, axis=0)[len(some) // 2])


def _pack(features: Array, dtype: np.dtype[Any]) -> Array:
    d, n = features.shape
    lanes = LINE // dtype.itemsize
    far = FAR if dtype == np.float32 else FAR**10
    padded = np.zeros((d, _round_up(n, lanes)), dtype)
    np.clip(features, -far, far, out=padded[:, :n])
    panels = _aligned((padded.shape[1] // lanes, d, lanes), dtype)
    panels[...] = padded.reshape(d, -1, lanes).transpose(1, 0, 2)
    return panels


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :][:size].view(dtype).reshape(shape)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
