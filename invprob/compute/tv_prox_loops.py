"""The compiled loops of `tv_prox`.

No literal enters its arithmetic, so float32 stays float32. Rows are passed by their indices, since
counting the references of a view costs more than a short row does.
"""

from typing import Any

import numpy as np

from invprob.compute.jit import compiled


@compiled
def _fill_row(f: Any, down: Any, right: Any, v: Any, numbers: Any, i: int, above: int) -> None:
    t, lowest, highest = numbers[0], numbers[2], numbers[3]
    flow = down[i, 0] - down[above, 0] + right[i, 0]
    f[i, 0] = min(max(v[i, 0] + t * flow, lowest), highest)
    for j in range(f.shape[1] - 1):
        flow = down[i, j + 1] - down[above, j + 1] + right[i, j + 1] - right[i, j]
        f[i, j + 1] = min(max(v[i, j + 1] + t * flow, lowest), highest)


@compiled
def _step_row(f: Any, down: Any, right: Any, numbers: Any, i: int, below: int) -> None:
    gain, one = numbers[1], numbers[4]
    for j in range(f.shape[1] - 1):
        a = down[i, j] + gain * (f[below, j] - f[i, j])
        b = right[i, j] + gain * (f[i, j + 1] - f[i, j])
        shrink = one / max(np.sqrt(a * a + b * b), one)
        down[i, j], right[i, j] = a * shrink, b * shrink
    down[i, -1] = min(max(down[i, -1] + gain * (f[below, -1] - f[i, -1]), -one), one)


@compiled
def advance(f: Any, down: Any, right: Any, v: Any, numbers: Any, steps: int) -> None:
    """Each step is one pass, in which the field follows one row behind f.

    `numbers` is (t, the step over t, the two bounds, 1, the coupling). The last row of `down` is 0,
    and stands for the one above the first too.
    """
    height = len(v)
    for step in range(steps + 1):
        for i in range(height + 1):
            if i < height:
                _fill_row(f, down, right, v, numbers, i, i - 1)
            if i and step < steps:
                _step_row(f, down, right, numbers, i - 1, min(i, height - 1))


@compiled
def _fill_slice(f: Any, deep: Any, down: Any, right: Any, v: Any, numbers: Any, k: int) -> None:
    t, lowest, highest, coupling = numbers[0], numbers[2], numbers[3], numbers[5]
    before = (k or len(f)) - 1
    for i in range(f.shape[1]):
        above = (i or f.shape[1]) - 1
        flow = coupling * (deep[k, i, 0] - deep[before, i, 0]) + down[k, i, 0] - down[k, above, 0]
        f[k, i, 0] = min(max(v[k, i, 0] + t * (flow + right[k, i, 0]), lowest), highest)
        for j in range(f.shape[2] - 1):
            flow = coupling * (deep[k, i, j + 1] - deep[before, i, j + 1])
            flow += down[k, i, j + 1] - down[k, above, j + 1] + right[k, i, j + 1] - right[k, i, j]
            f[k, i, j + 1] = min(max(v[k, i, j + 1] + t * flow, lowest), highest)


@compiled
def _step_slice(f: Any, deep: Any, down: Any, right: Any, numbers: Any, k: int) -> None:
    gain, one, across = numbers[1], numbers[4], numbers[1] * numbers[5]
    after, last = min(k + 1, len(f) - 1), f.shape[2] - 1
    for i in range(f.shape[1]):
        below = min(i + 1, f.shape[1] - 1)
        for j in range(last):
            a = deep[k, i, j] + across * (f[after, i, j] - f[k, i, j])
            b = down[k, i, j] + gain * (f[k, below, j] - f[k, i, j])
            c = right[k, i, j] + gain * (f[k, i, j + 1] - f[k, i, j])
            shrink = one / max(np.sqrt(a * a + b * b + c * c), one)
            deep[k, i, j], down[k, i, j], right[k, i, j] = a * shrink, b * shrink, c * shrink
        a = deep[k, i, last] + across * (f[after, i, last] - f[k, i, last])
        b = down[k, i, last] + gain * (f[k, below, last] - f[k, i, last])
        shrink = one / max(np.sqrt(a * a + b * b), one)
        deep[k, i, last], down[k, i, last] = a * shrink, b * shrink


@compiled
def advance_volume(
    f: Any, deep: Any, down: Any, right: Any, v: Any, numbers: Any, steps: int
) -> None:
    """`advance` in three dimensions, where the field follows one slice behind f."""
    for step in range(steps + 1):
        for k in range(len(v) + 1):
            if k < len(v):
                _fill_slice(f, deep, down, right, v, numbers, k)
            if k and step < steps:
                _step_slice(f, deep, down, right, numbers, k - 1)
