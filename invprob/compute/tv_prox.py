"""Steps towards the image f within bounds that minimises ½‖f − v‖² + t·TV(f).

They are projected gradient steps on the dual, a field p of vectors no longer than 1, of which
f = clip(v + t·div p). A caller that keeps p needs only a few for each new v.
"""

import math

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import on_device
from invprob.compute.threads import parallel_map, spans, thread_count

STEP = 0.24  # below 2/‖∇‖² = ¼
COMPILED_SIZE = 2**9
_BAND = 2**19, 2**21  # the pixels of a task: at least, and at most


def tv_prox(
    v: Array, field: Array, t: float, bounds: tuple[float, float], steps: int
) -> tuple[Array, Array]:
    """(f, p) after so many steps from p = `field`, which is laid out like a forward gradient."""
    if v.size < COMPILED_SIZE or on_device(v):
        return plain_tv_prox(v, field, t, bounds, steps)
    from invprob.compute.tv_prox_loops import advance

    numbers = np.array([t, STEP / t, *bounds, 1], v.dtype)

    def advanced(rows: slice) -> tuple[Array, Array]:
        image, part = np.empty_like(v[rows]), field[:, rows].copy()
        part[0, -1] = 0
        advance(image, part[0], part[1], v[rows], numbers, steps)
        return image, part

    if v.size <= _BAND[0]:
        return advanced(slice(None))
    f, new = np.empty_like(v), np.empty_like(field)

    def run(band: slice) -> None:
        # What happens beyond a band reaches one row further into it with every step.
        wide = slice(max(band.start - steps - 1, 0), band.stop + steps + 1)
        inner = slice(band.start - wide.start, band.stop - wide.start)
        image, part = advanced(wide)
        f[band], new[:, band] = image[inner], part[:, inner]

    pixels = np.clip(v.size / thread_count(), *_BAND)
    parallel_map(run, spans(len(v), math.ceil(pixels / v.shape[1])))
    return f, new


def plain_tv_prox(
    v: Array, field: Array, t: float, bounds: tuple[float, float], steps: int
) -> tuple[Array, Array]:
    for _ in range(steps):
        f = np.clip(v + t * divergence(field), *bounds)
        field = field.copy()
        field[0, :-1] += STEP / t * (f[1:] - f[:-1])
        field[1, :, :-1] += STEP / t * (f[:, 1:] - f[:, :-1])
        field /= np.maximum(np.hypot(*field), 1)
    return np.clip(v + t * divergence(field), *bounds), field


def divergence(field: Array) -> Array:
    """Minus the transpose of the forward gradient, for a field that is 0 where that is."""
    total: Array = field[0] + field[1]
    total[1:] -= field[0, :-1]
    total[:, 1:] -= field[1, :, :-1]
    return total
