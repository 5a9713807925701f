"""Steps towards the image or volume f within bounds that minimises ½‖f − v‖² + t·TV(f).

They are projected gradient steps on the dual, a field p of vectors no longer than 1, of which
f = clip(v + t·div p). A caller that keeps p needs only a few for each new v. In a volume,
the differences between slices are multiplied by `coupling`.
"""

import math

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import on_device
from invprob.compute.threads import parallel_map, spans, thread_count

COMPILED_SIZE = 2**9
_STEP = 1.92  # over ‖∇‖², and so below the limit of 2
_BAND = 2**19, 2**21  # the pixels of a task: at least, and at most


def tv_prox(
    v: Array, field: Array, t: float, bounds: tuple[float, float], steps: int, coupling: float = 1
) -> tuple[Array, Array]:
    """(f, p) after so many steps from p = `field`, which is laid out like a forward gradient."""
    if v.size < COMPILED_SIZE or on_device(v):
        return plain_tv_prox(v, field, t, bounds, steps, coupling)
    from invprob.compute.tv_prox_loops import advance, advance_volume

    numbers = np.array([t, _step(v, coupling) / t, *bounds, 1, coupling], v.dtype)
    loop, height = advance if v.ndim == 2 else advance_volume, v.shape[-2]

    def advanced(rows: slice) -> tuple[Array, Array]:
        target, part = np.ascontiguousarray(v[..., rows, :]), field[..., rows, :].copy()
        part[-2, ..., -1, :] = 0
        image = np.empty_like(target)
        loop(image, *part, target, numbers, steps)
        return image, part

    # Each band repeats the work on 2·steps rows, so it must be several times as high.
    rows = max(np.clip(v.size / thread_count(), *_BAND) * height / v.size, 12 * steps)
    if rows >= height:
        return advanced(slice(None))
    f, new = np.empty_like(v), np.empty_like(field)

    def run(band: slice) -> None:
        # What happens beyond a band reaches one row further into it with every step.
        wide = slice(max(band.start - steps - 1, 0), band.stop + steps + 1)
        inner = slice(band.start - wide.start, band.stop - wide.start)
        image, part = advanced(wide)
        f[..., band, :], new[..., band, :] = image[..., inner, :], part[..., inner, :]

    parallel_map(run, spans(height, math.ceil(rows)))
    return f, new


def plain_tv_prox(
    v: Array, field: Array, t: float, bounds: tuple[float, float], steps: int, coupling: float = 1
) -> tuple[Array, Array]:
    gain = _step(v, coupling) / t
    for _ in range(steps):
        f = np.clip(v + t * divergence(field, coupling), *bounds)
        field = field.copy()
        if v.ndim == 3:
            field[0, :-1] += gain * coupling * (f[1:] - f[:-1])
        field[-2, ..., :-1, :] += gain * (f[..., 1:, :] - f[..., :-1, :])
        field[-1, ..., :-1] += gain * (f[..., 1:] - f[..., :-1])
        field /= np.maximum(np.sqrt((field * field).sum(axis=0)), 1)
    return np.clip(v + t * divergence(field, coupling), *bounds), field


def divergence(field: Array, coupling: float = 1) -> Array:
    """Minus the transpose of the forward gradient, for a field that is 0 where that is."""
    total: Array = field[-2] + field[-1]
    total[..., 1:, :] -= field[-2, ..., :-1, :]
    total[..., 1:] -= field[-1, ..., :-1]
    if len(field) == 3:
        total += coupling * field[0]
        total[1:] -= coupling * field[0, :-1]
    return total


def _step(v: Array, coupling: float) -> float:
    return _STEP / (8 + 4 * coupling**2 * (v.ndim == 3))
