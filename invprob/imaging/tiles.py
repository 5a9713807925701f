"""Large arrays in overlapping tiles, under one model that is chosen on a sample.

Each tile is restored with a rim of its neighbours' data, which is then dropped. The rim is wide
enough that what lies beyond it has no visible effect on the tile, so there is no seam.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.core.progress import counted
from invprob.core.solution import Solution

Window = tuple[slice, ...]
Overlaps = Sequence[int | None]
"""For each axis, how far the data that bear on a value reach. None if it must not be cut."""

TILE_VALUES = 2**23  # about half a gigabyte of work arrays
_SAMPLE_VALUES = 2**21
_CANDIDATES = 24  # each is read once, to pick the sample
_LEAST_CORE = 3  # in overlaps: cutting a smaller core adds more work than it saves memory


class Tile(NamedTuple):
    window: Window
    """The data that it is restored from."""
    core: Window
    """The part of the result that it gives."""

    @property
    def inner(self) -> Window:
        """The core within the window."""
        return tuple(
            core if core.start is None else slice(core.start - w.start, core.stop - w.start)
            for core, w in zip(self.core, self.window, strict=True)
        )


def is_lazy(x: Any) -> bool:
    return hasattr(x, "__dask_graph__")


def tiling(shape: Shape, overlaps: Overlaps, limit: int | None = None) -> list[Tile]:
    """Tiles of at most `limit` values, unless the overlaps need more.

    Each cut is made along the axis where the overlap is the least share of a tile.
    """
    counts, rims = np.ones(len(shape), int), np.array([overlap or 0 for overlap in overlaps])
    may_cut = np.array([overlap is not None for overlap in overlaps])
    while True:
        cores = -(-np.array(shape) // counts)
        divisible = np.flatnonzero(may_cut & (cores > np.maximum(_LEAST_CORE * rims, 1)))
        if np.prod(cores + np.minimum(counts - 1, 2) * rims) <= (limit or TILE_VALUES) or not len(
            divisible
        ):
            break
        axis = min(divisible, key=lambda k: rims[k] / cores[k])
        counts[axis] = -(-shape[axis] // (cores[axis] - 1))
    along = map(_spans, shape, counts.tolist(), overlaps)
    return [Tile(*zip(*spans, strict=True)) for spans in itertools.product(*along)]


def _spans(n: int, count: int, overlap: int | None) -> list[tuple[slice, slice]]:
    if overlap is None:
        return [(slice(None), slice(None))]
    return [
        (slice(max(start - overlap, 0), min(stop + overlap, n)), slice(start, stop))
        for start, stop in itertools.pairwise(n * k // count for k in range(count + 1))
    ]


def sample_window(
    read: Callable[[Window], Any], shape: Shape, overlaps: Overlaps, limit: int = TILE_VALUES
) -> Window:
    """A window with about as much detail as the whole has on average.

    `read` gives a window's values, with NaN for those that are to be ignored.
    """
    tiles = tiling(shape, overlaps, min(limit, _SAMPLE_VALUES))
    order = np.random.default_rng(0).permutation(len(tiles)).tolist()
    axis = max(range(len(shape)), key=lambda k: (shape[k] > 4, k))
    powers = ((_detail(read(tiles[k].window), axis), k) for k in order)
    found = sorted(itertools.islice(((p, k) for p, k in powers if p), _CANDIDATES))
    if not found:
        return tiles[0].window
    mean = min(sum(power for power, _ in found) / len(found), found[-1][0])
    chosen: int = next(k for power, k in found if power >= mean)
    return tiles[chosen].window


def _detail(values: Any, axis: int) -> float:
    """The mean square difference of neighbours. Those that are not observed add nothing."""
    values = abs(values.compute() if is_lazy(values) else values).astype(float)
    with np.errstate(invalid="ignore"):
        steps = np.diff(np.ma.filled(values, np.nan), axis=axis)
    return float(np.square(steps[np.isfinite(steps)]).sum() / max(steps.size, 1))


def in_tiles(
    restore: Callable[..., Solution],
    image: Any,
    arguments: Callable[[Window], dict[str, Any]],
    tiles: list[Tile],
    model: Solution,
) -> Solution:
    """`restore(image[window], **arguments(window))` in each tile, put together.

    `model` is the solution on a sample. The result is lazy if the image is, and has the sample's
    length along the axes that are not cut.
    """
    names = ["f"] if model.std is None else ["f", "std"]
    shape = tuple(core.stop or n for core, n in zip(tiles[-1].core, model.f.shape, strict=True))
    dtypes = {name: getattr(model, name).dtype for name in names}
    converged = model.converged
    if is_lazy(image):
        from dask import delayed

        task = delayed(_cores, pure=False)
        parts = [task(restore, image[t.window], arguments(t.window), t.inner, names) for t in tiles]
        arrays = {k: _lazy([part[k] for part in parts], tiles, shape, dtypes[k]) for k in names}
    else:
        arrays = {name: np.empty(shape, dtype) for name, dtype in dtypes.items()}
        for tile in counted(tiles, "tile"):
            part = _cores(restore, image[tile.window], arguments(tile.window), tile.inner, names)
            converged &= part["converged"]
            for name, array in arrays.items():
                array[tile.core] = part[name]
    kept = {field.name: getattr(model, field.name) for field in fields(Solution)}
    message = f"in {len(tiles)} tiles, under the model of a sample. On the sample: {model.message}"
    whole = Solution(**kept | arrays)
    return replace(whole, objective=math.nan, gap=None, converged=converged, message=message)


def _cores(
    restore: Callable[..., Solution],
    values: Array,
    arguments: dict[str, Any],
    inner: Window,
    names: list[str],
) -> dict[str, Any]:
    solution = restore(values, **arguments)
    cores = {name: getattr(solution, name)[inner].copy() for name in names}
    return cores | {"converged": solution.converged}


def _lazy(cores: list[Any], tiles: list[Tile], shape: Shape, dtype: Any) -> Any:
    """The Dask array that is made of these delayed cores."""
    import dask.array as da

    blocks, meta = np.empty(len(tiles), object), np.empty((0,) * len(shape), dtype)
    for k, (core, tile) in enumerate(zip(cores, tiles, strict=True)):
        lengths = tuple(len(range(n)[part]) for part, n in zip(tile.core, shape, strict=True))
        blocks[k] = da.from_delayed(core, lengths, meta=meta)
    grid = [len({tile.core[axis].start for tile in tiles}) for axis in range(len(shape))]
    return da.block(blocks.reshape(grid).tolist())
