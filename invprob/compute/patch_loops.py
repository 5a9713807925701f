"""The compiled loops of `patches`, whose plain twins are in `patch_arrays`."""

import math
from typing import Any

import numpy as np

from invprob.compute.jit import compiled
from invprob.compute.loop_limits import LANES, LEAST_RIDGE, SIDE, TAG
from invprob.compute.patch_arrays import Shrinkage
from invprob.compute.simd import (
    add_square,
    in_order,
    item,
    load,
    load_square,
    square_product,
    store,
    tagged,
    total,
    zeros_like,
)

_AREA = SIDE * SIDE
_LANE_BYTES, _PATCH_BYTES = 4 * LANES, 4 * _AREA
_ROOT_HALF = math.sqrt(0.5)


def nearest(block: Any, offsets: Any, grid: tuple[int, int], step: int, size: int) -> Any:
    """As in `patch_arrays`. The columns are sorted by their remainder modulo `step`, so that one
    vector holds the same pixel of consecutive reference patches."""
    depth, height, width = block.shape
    length = width // step + LANES + 1
    phases = np.zeros((depth, height, step, length), np.float32)
    for phase in range(step):
        columns = block[..., phase::step]
        phases[:, :, phase, : columns.shape[-1]] = columns
    z, y, x = offsets.T[..., None]
    x = x + np.arange(SIDE)
    taps = ((z * height + y) * step + x % step) * length + x // step
    keys = _aligned((-(-grid[1] // LANES), grid[0], size, LANES), np.int32)
    keys[...] = np.iinfo(np.int32).max
    _keep_nearest(phases, taps, step, keys, _aligned((height, LANES), np.float32))
    return (keys & TAG).transpose(1, 0, 3, 2).reshape(grid[0], -1, size)[:, : grid[1]]


def filter_groups(block: Any, pilot: Any, corners: Any, shrinkage: Shrinkage) -> Any:
    """As in `patch_arrays`."""
    size = corners.shape[1]
    sums = np.zeros((2, *block.shape), np.float32)
    spectra = _aligned((3, size, _AREA), np.float32)
    inverse = _aligned((size + 1, max(size, LANES)), np.float32)
    is_hard = pilot is None
    guide = block if is_hard else pilot
    _filter_groups(block, guide, is_hard, corners, *shrinkage, *sums, *spectra, inverse)
    return sums


def _aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """An empty array of 4-byte numbers, in which no vector straddles two cache lines."""
    size = math.prod(shape)
    spare = np.empty(size + LANES, dtype)
    start = -spare.ctypes.data % _LANE_BYTES // 4
    return spare[start : start + size].reshape(shape)


@compiled
def _keep_nearest(phases: Any, taps: Any, step: int, keys: Any, row_sums: Any) -> None:
    """Each lane keeps a sorted list of keys, through which every new key sinks with no branch."""
    stride = phases.shape[2] * phases.shape[3]
    strips, rows, size, _ = keys.shape
    zero = zeros_like(load(row_sums, 0, _LANE_BYTES))
    for strip in range(strips):
        for offset in range(len(taps)):
            for y in range((rows - 1) * step + SIDE):
                start, squares = y * stride + strip * LANES, zero
                for x in range(SIDE):
                    own = load(phases, start + item(taps, x), _LANE_BYTES)
                    gap = own - load(phases, start + item(taps, offset * SIDE + x), _LANE_BYTES)
                    squares = squares + gap * gap
                store(row_sums, y * LANES, squares)
            for row in range(rows):
                distance = zero
                for y in range(SIDE):
                    distance = distance + load(row_sums, (row * step + y) * LANES, _LANE_BYTES)
                key, first = tagged(distance, TAG, offset), (strip * rows + row) * size
                for rank in range(first, first + size):
                    kept, key = in_order(load(keys, rank * LANES, _LANE_BYTES), key)
                    store(keys, rank * LANES, kept)


@compiled
def _haar_level(spectra: Any, gap: int) -> None:
    """One level of the Haar transform across a group, in place. It is its own inverse."""
    first = 0
    while first < spectra.size:
        a, b = load(spectra, first, _PATCH_BYTES), load(spectra, first + gap, _PATCH_BYTES)
        store(spectra, first, (a + b) * _ROOT_HALF)
        store(spectra, first + gap, (a - b) * _ROOT_HALF)
        first += 2 * gap


@compiled
def _analyse(block: Any, corners: Any, group: int, transforms: Any, spectra: Any) -> None:
    size, width = corners.shape[1], block.shape[2]
    left, right = load(transforms, 0, _PATCH_BYTES), load(transforms, _AREA, _PATCH_BYTES)
    for k in range(size):
        patch = load_square(block, item(corners, group * size + k), width, SIDE)
        store(spectra, k * _AREA, square_product(square_product(left, patch), right))
    gap = _AREA
    while gap < spectra.size:
        _haar_level(spectra, gap)
        gap *= 2


@compiled
def _invert_gram(spectra: Any, ridge: float, inverse: Any) -> None:
    """(XXᵀ + ridge·I)⁻¹ by Gauss–Jordan elimination, with 0 for the group's mean in row 0.

    `inverse` has one more row, for the pivot's column.
    """
    size, width = len(spectra), inverse.shape[1]
    inverse[:] = 0
    trace = 0.0
    for i in range(1, size):
        row = load(spectra, i * _AREA, _PATCH_BYTES)
        for j in range(1, i + 1):
            inverse[i, j] = inverse[j, i] = total(row * load(spectra, j * _AREA, _PATCH_BYTES))
        trace += inverse[i, i]
    for i in range(1, size):
        inverse[i, i] += max(ridge, LEAST_RIDGE * trace)
    for pivot in range(1, size):
        for i in range(size):
            inverse[size, i], inverse[i, pivot] = inverse[i, pivot], i == pivot
        for start in range(0, width, LANES):
            row = load(inverse, pivot * width + start, _LANE_BYTES) / inverse[size, pivot]
            for i in range(1, size):
                own = load(inverse, i * width + start, _LANE_BYTES)
                store(inverse, i * width + start, own - row * item(inverse, size * width + i))
            store(inverse, pivot * width + start, row)


@compiled
def _regressed(spectra: Any, inverse: Any, ridge: float, k: int) -> Any:
    """Row k of Θ·spectra for Θ = I − ridge·inverse, and the sum of squares of Θ's row k."""
    own = load(spectra, k * _AREA, _PATCH_BYTES)
    correction, squares, start = zeros_like(own), np.float32(0), k * inverse.shape[1]
    for j in range(1, len(spectra)):
        entry = item(inverse, start + j)
        correction = correction + load(spectra, j * _AREA, _PATCH_BYTES) * entry
        squares += entry * entry
    return own - correction * ridge, max(1 + ridge * (ridge * squares - 2 * inverse[k, k]), 0)


@compiled
def _filter_groups(
    block: Any,
    pilot: Any,
    is_hard: bool,
    corners: Any,
    transforms: Any,
    variances: Any,
    threshold: float,
    ridge: float,
    shares: Any,
    sums: Any,
    weights: Any,
    spectra: Any,
    pilot_spectra: Any,
    filtered: Any,
    inverse: Any,
) -> None:
    size, width = corners.shape[1], block.shape[2]
    left = load(transforms, _AREA, _PATCH_BYTES)
    right = load(transforms, 0, _PATCH_BYTES)
    window = load(transforms, 2 * _AREA, _PATCH_BYTES)
    variance, share = load(variances, 0, _PATCH_BYTES), load(shares, 0, _PATCH_BYTES)
    for group in range(len(corners)):
        _analyse(block, corners, group, transforms, spectra)
        if not is_hard:
            _analyse(pilot, corners, group, transforms, pilot_spectra)
        if ridge:
            _invert_gram(pilot_spectra, ridge, inverse)
        mean, noise = item(spectra, 0), zeros_like(window)
        spectra[0, 0] = pilot_spectra[0, 0] = 0
        for k in range(size):
            spectrum = load(spectra, k * _AREA, _PATCH_BYTES)
            if is_hard:
                gain = spectrum * spectrum > variance * (threshold * threshold)
            else:
                signal = load(pilot_spectra, k * _AREA, _PATCH_BYTES)
                gain = signal * signal / (signal * signal + variance)
            estimate, passed = gain * spectrum, gain * gain
            if ridge and k:
                other, other_passed = _regressed(spectra, inverse, ridge, k)
                estimate = estimate + share * (other - estimate)
                passed = passed + share * (other_passed - passed)
            store(filtered, k * _AREA, estimate)
            noise = noise + passed * variance
        filtered[0, 0] = mean
        gap = filtered.size // 2
        while gap >= _AREA:
            _haar_level(filtered, gap)
            gap //= 2
        weight = window * (1 / (total(noise) + item(variances, 0)))
        for k in range(size):
            spectrum = load(filtered, k * _AREA, _PATCH_BYTES)
            patch = square_product(square_product(left, spectrum), right)
            corner = item(corners, group * size + k)
            add_square(sums, corner, width, weight * patch)
            add_square(weights, corner, width, weight)
