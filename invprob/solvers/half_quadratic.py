"""Half-quadratic splitting, with a denoiser for the prior (Zoran and Weiss, 2011)."""

from collections.abc import Callable, Iterable, Iterator

from invprob.compute.arrays import Array

Map = Callable[[Array, float], Array]


def half_quadratic(f: Array, fit: Map, levels: Iterable[float], denoise: Map) -> Iterator[Array]:
    """The iterates of z = denoise(f, t) and f = fit(z, t), as the noise level t falls.

    `fit` minimises the data's loss plus a multiple of ‖f − z‖²/t².
    """
    for level in levels:
        f = fit(denoise(f, level), level)
        yield f
