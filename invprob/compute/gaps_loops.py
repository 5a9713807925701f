"""The compiled twin of `gaps.plain_absolute_gaps`."""

from typing import Any

from invprob.compute.jit import compiled
from invprob.compute.loop_limits import LINE
from invprob.compute.simd import load, total, zeros_like


@compiled
def sum_gaps(out: Any, strip: Any, weights: Any, x: Any) -> None:
    """out[k, i] = Σⱼ weights[i, j]·|x[k, i] − x[k, j]| in float64, for four i at a time.

    The rows of x are padded to whole lines. `strip` is four such rows of zeros, to work in.
    """
    n, width = len(weights), x.shape[1]
    for first in range(0, n, 4):
        count = min(4, n - first)
        for i in range(count):
            for j in range(n):
                strip[i, j] = weights[first + i, j]
        for k in range(len(x)):
            x0, x1, x2, x3 = x[k, first], x[k, first + 1], x[k, first + 2], x[k, first + 3]
            s0 = s1 = s2 = s3 = zeros_like(load(x, 0, LINE))
            for j in range(0, width, LINE // 8):
                line = load(x, k * width + j, LINE)
                s0 = s0 + load(strip, j, LINE) * abs(line - x0)
                s1 = s1 + load(strip, width + j, LINE) * abs(line - x1)
                s2 = s2 + load(strip, 2 * width + j, LINE) * abs(line - x2)
                s3 = s3 + load(strip, 3 * width + j, LINE) * abs(line - x3)
            sums = total(s0), total(s1), total(s2), total(s3)
            for i in range(count):
                out[k, first + i] = sums[i]
