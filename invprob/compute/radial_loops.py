"""The compiled loops of radial kernels. One compilation per precision serves every kernel and d.

The loops work on strips of 4 rows by `STRIP` columns, which stay in the first-level cache.
Distances come from differences, never from ‖x‖² + ‖z‖² − 2x·z, which cancels. Points are stored
in panels: `panels[p, k, lane]` is feature k of point `p * lanes + lane`, one cache line a feature.
`shape` is (a panel of factors on the differences, whether to skip them, *the `Profile`).
"""

import math
from typing import Any

from invprob.compute.jit import compiled
from invprob.compute.loop_limits import LINE, STRIP
from invprob.compute.simd import decay, item, load, store, total, zeros_like


@compiled
def _fill_strip(strip: Any, x: Any, row: int, z: Any, column: int, width: int, shape: Any) -> None:
    """strip[i, j] = k(x[row + i], z[column + j]) for i < 4 and j < width."""
    scale, prescaled, manhattan, root, linear, quadratic = shape
    _, features, lanes = z.shape
    first = row // lanes * lanes * features + row % lanes
    for j in range(0, width, lanes):
        at, k = (column + j) * features, 0
        s0 = s1 = s2 = s3 = zeros_like(load(z, 0, LINE))
        # LLVM would unroll `for` loops here, and run out of registers.
        while prescaled and k < features * lanes:
            line, i = load(z, at + k, LINE), first + k
            d0, d1 = line - item(x, i), line - item(x, i + 1)
            d2, d3 = line - item(x, i + 2), line - item(x, i + 3)
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            k += lanes
        while manhattan and k < features * lanes:
            line, i, w = load(z, at + k, LINE), first + k, item(scale, k)
            s0, s1 = s0 + abs(line - item(x, i)) * w, s1 + abs(line - item(x, i + 1)) * w
            s2, s3 = s2 + abs(line - item(x, i + 2)) * w, s3 + abs(line - item(x, i + 3)) * w
            k += lanes
        while k < features * lanes:
            line, i, w = load(z, at + k, LINE), first + k, item(scale, k)
            d0, d1 = (line - item(x, i)) * w, (line - item(x, i + 1)) * w
            d2, d3 = (line - item(x, i + 2)) * w, (line - item(x, i + 3)) * w
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            k += lanes
        store(strip, j, s0)
        store(strip, j + STRIP, s1)
        store(strip, j + 2 * STRIP, s2)
        store(strip, j + 3 * STRIP, s3)
    for i in range(4):
        for j in range(i * STRIP, i * STRIP + width, lanes):
            r = load(strip, j, LINE)
            if root:
                r = math.sqrt(r)
                store(strip, j, decay(r) * (1 + r * (linear + r * quadratic)))
            else:
                store(strip, j, decay(r))


@compiled
def fill_rows(out: Any, strip: Any, x: Any, start: int, stop: int, z: Any, shape: Any) -> None:
    """out[i, j] = k(x[i], z[j]) for start ≤ i < stop. `start` is a multiple of 4."""
    lanes, columns = z.shape[2], out.shape[1]
    for column in range(0, columns, STRIP):
        width = min(STRIP, columns - column)
        whole = width - width % lanes
        for row in range(start, stop, 4):
            _fill_strip(strip, x, row, z, column, width, shape)
            for i in range(min(4, stop - row)):
                for j in range(0, whole, lanes):
                    store(out, (row + i) * columns + column + j, load(strip, i * STRIP + j, LINE))
                for j in range(whole, width):
                    out[row + i, column + j] = strip[i, j]


@compiled
def multiply_rows(
    out: Any, mirrored: Any, strip: Any, x: Any, start: int, z: Any, v: Any, shape: Any
) -> None:
    """out[b, i] += Σⱼ k(x[start + i], z[j])·v[b, j], over as many rows as `out` has.

    If `mirrored` has rows then x is z, only j ≥ start is visited, and each kernel value is used
    twice: mirrored[b, j − start] += Σᵢ k(x[start + i], z[j])·v[b, start + i].
    """
    lanes, columns = z.shape[2], v.shape[1]
    symmetric = mirrored.shape[0] > 0
    for column in range(start if symmetric else 0, columns, STRIP):
        width = min(STRIP, columns - column)
        for i in range(0, out.shape[1], 4):
            row = start + i
            _fill_strip(strip, x, row, z, column, width, shape)
            for b in range(v.shape[0]):
                s0 = s1 = s2 = s3 = zeros_like(load(v, 0, LINE))
                at = row if symmetric else 0
                u0, u1, u2, u3 = v[b, at], v[b, at + 1], v[b, at + 2], v[b, at + 3]
                for j in range(0, width, lanes):
                    k0, k1 = load(strip, j, LINE), load(strip, j + STRIP, LINE)
                    k2, k3 = load(strip, j + 2 * STRIP, LINE), load(strip, j + 3 * STRIP, LINE)
                    w = load(v, b * columns + column + j, LINE)
                    s0, s1, s2, s3 = s0 + k0 * w, s1 + k1 * w, s2 + k2 * w, s3 + k3 * w
                    if symmetric:
                        at = b * mirrored.shape[1] + column - start + j
                        update = k0 * u0 + k1 * u1 + k2 * u2 + k3 * u3
                        store(mirrored, at, load(mirrored, at, LINE) + update)
                out[b, i] += total(s0)
                out[b, i + 1] += total(s1)
                out[b, i + 2] += total(s2)
                out[b, i + 3] += total(s3)


@compiled
def normal_rows(
    out: Any, strips: Any, x: Any, start: int, z: Any, v: Any, mean: Any, weights: Any, shape: Any
) -> None:
    """out[b] += Σᵢ weights[i]·(⟨kᵢ, v[b]⟩ − mean[b])·kᵢ, with each kᵢ = k(x[start + i], z) once."""
    lanes, columns = z.shape[2], v.shape[1]
    for i in range(0, len(weights), 4):
        for column in range(0, columns, STRIP):
            width = min(STRIP, columns - column)
            _fill_strip(strips[column // STRIP], x, start + i, z, column, width, shape)
        for b in range(v.shape[0]):
            s0 = s1 = s2 = s3 = zeros_like(load(v, 0, LINE))
            for j in range(0, columns, lanes):
                at, w = j + j // STRIP * 3 * STRIP, load(v, b * columns + j, LINE)
                s0, s1 = s0 + load(strips, at, LINE) * w, s1 + load(strips, at + STRIP, LINE) * w
                s2 = s2 + load(strips, at + 2 * STRIP, LINE) * w
                s3 = s3 + load(strips, at + 3 * STRIP, LINE) * w
            u0, u1 = weights[i] * (total(s0) - mean[b]), weights[i + 1] * (total(s1) - mean[b])
            u2, u3 = weights[i + 2] * (total(s2) - mean[b]), weights[i + 3] * (total(s3) - mean[b])
            for j in range(0, columns, lanes):
                at, sum_ = j + j // STRIP * 3 * STRIP, load(out, b * columns + j, LINE)
                sum_ = sum_ + load(strips, at, LINE) * u0 + load(strips, at + STRIP, LINE) * u1
                sum_ = sum_ + load(strips, at + 2 * STRIP, LINE) * u2
                store(out, b * columns + j, sum_ + load(strips, at + 3 * STRIP, LINE) * u3)


@compiled
def sum_groups(out: Any, strip: Any, x: Any, z: Any, factors: Any, shape: Any) -> None:
    """out[g] += Σᵢ factors[g, i]·k(x[g·size + i], z), for groups whose size is a multiple of 4."""
    lanes, columns, size = z.shape[2], out.shape[1], factors.shape[1]
    for column in range(0, columns, STRIP):
        width = min(STRIP, columns - column)
        for g in range(len(factors)):
            for i in range(0, size, 4):
                _fill_strip(strip, x, g * size + i, z, column, width, shape)
                u0, u1 = factors[g, i], factors[g, i + 1]
                u2, u3 = factors[g, i + 2], factors[g, i + 3]
                for j in range(0, width, lanes):
                    at = g * columns + column + j
                    k0, k1 = load(strip, j, LINE), load(strip, j + STRIP, LINE)
                    k2, k3 = load(strip, j + 2 * STRIP, LINE), load(strip, j + 3 * STRIP, LINE)
                    store(out, at, load(out, at, LINE) + k0 * u0 + k1 * u1 + k2 * u2 + k3 * u3)
