"""The compiled loops of `patches`, whose plain twins are in `patch_arrays`."""

import math
from typing import Any

import numpy as np

from invprob.compute.jit import compiled
from invprob.compute.loop_limits import LANES, SIDE, TAG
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


def filter_groups(
    block: Any, pilot: Any, corners: Any, variances: Any, transforms: Any, threshold: float
) -> Any:
    """As in `patch_arrays`."""
    sums = np.zeros((2, *block.shape), np.float32)
    spectra = _aligned((2, corners.shape[1], _AREA), np.float32)
    guide = block if pilot is None else pilot
    _filter_groups(
        block, guide, pilot is None, corners, variances, transforms, threshold, *sums, *spectra
    )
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
def _filter_groups(
    block: Any,
    pilot: Any,
    is_hard: bool,
    corners: Any,
    variances: Any,
    transforms: Any,
    threshold: float,
    sums: Any,
    weights: Any,
    spectra: Any,
    pilot_spectra: Any,
) -> None:
    size, width = corners.shape[1], block.shape[2]
    left, right = (
        load(transforms, 2 * _AREA, _PATCH_BYTES),
        load(transforms, 3 * _AREA, _PATCH_BYTES),
    )
    window, variance = load(transforms, 4 * _AREA, _PATCH_BYTES), load(variances, 0, _PATCH_BYTES)
    for group in range(len(corners)):
        _analyse(block, corners, group, transforms, spectra)
        if not is_hard:
            _analyse(pilot, corners, group, transforms, pilot_spectra)
        mean, noise = item(spectra, 0), zeros_like(window)
        spectra[0, 0] = pilot_spectra[0, 0] = 0
        for k in range(size):
            spectrum = load(spectra, k * _AREA, _PATCH_BYTES)
            if is_hard:
                gain = spectrum * spectrum > variance * (threshold * threshold)
            else:
                signal = load(pilot_spectra, k * _AREA, _PATCH_BYTES)
                gain = signal * signal / (signal * signal + variance)
            store(spectra, k * _AREA, gain * spectrum)
            noise = noise + gain * gain * variance
        spectra[0, 0] = mean
        gap = spectra.size // 2
        while gap >= _AREA:
            _haar_level(spectra, gap)
            gap //= 2
        weight = window * (1 / (total(noise) + item(variances, 0)))
        for k in range(size):
            spectrum = load(spectra, k * _AREA, _PATCH_BYTES)
            corner = item(corners, group * size + k)
            add_square(
                sums, corner, width, weight * square_product(square_product(left, spectrum), right)
            )
            add_square(weights, corner, width, weight)
