"""The compiled loop of `tv_prox`. No literal enters its arithmetic, so float32 stays float32."""

from typing import Any

import numpy as np

from invprob.compute.jit import compiled


@compiled
def _fill_row(row: Any, v: Any, down: Any, above: Any, right: Any, numbers: Any) -> None:
    t, lowest, highest = numbers[0], numbers[2], numbers[3]
    row[0] = min(max(v[0] + t * (down[0] - above[0] + right[0]), lowest), highest)
    for j in range(len(row) - 1):
        flow = down[j + 1] - above[j + 1] + right[j + 1] - right[j]
        row[j + 1] = min(max(v[j + 1] + t * flow, lowest), highest)


@compiled
def _step_row(down: Any, right: Any, row: Any, below: Any, numbers: Any) -> None:
    gain, one = numbers[1], numbers[4]
    for j in range(len(row) - 1):
        a = down[j] + gain * (below[j] - row[j])
        b = right[j] + gain * (row[j + 1] - row[j])
        shrink = one / max(np.sqrt(a * a + b * b), one)
        down[j], right[j] = a * shrink, b * shrink
    down[-1] = min(max(down[-1] + gain * (below[-1] - row[-1]), -one), one)


@compiled
def advance(f: Any, down: Any, right: Any, v: Any, nothing: Any, numbers: Any, steps: int) -> None:
    """Each step is one pass, in which the field follows one row behind f.

    `nothing` is a row of zeros, and `numbers` is (t, the step over t, the two bounds, 1).
    """
    height = len(v)
    for step in range(steps + 1):
        for i in range(height + 1):
            if i < height:
                _fill_row(f[i], v[i], down[i], down[i - 1] if i else nothing, right[i], numbers)
            if i and step < steps:
                _step_row(down[i - 1], right[i - 1], f[i - 1], f[min(i, height - 1)], numbers)
