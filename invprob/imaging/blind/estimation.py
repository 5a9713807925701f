"""The psf of a picture: candidates of each kind, and the choice between them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.core.operator import LinearOperator
from invprob.core.options import require_number, require_option
from invprob.imaging.blind.alternation import Alternation
from invprob.imaging.blind.evidence import Spectrum
from invprob.imaging.blind.parametric import fit_disc, fit_gaussian, fit_streak, fit_width
from invprob.imaging.blind.picture import grey_frames
from invprob.imaging.blind.pyramid import Pyramid
from invprob.imaging.blind.shake import find_shake, finished
from invprob.imaging.blind.support import centroid, placed, zoomed
from invprob.imaging.blur import prepared
from invprob.imaging.frames import MAX_COLOURS
from invprob.imaging.optics.measured import centred
from invprob.imaging.optics.shapes import gaussian

_FITS: dict[str, Callable[[Spectrum, int], Array]] = {
    "gaussian": fit_gaussian,
    "disc": fit_disc,
    "motion": fit_streak,
}
KINDS = ("auto", "shake", *_FITS)

_SMALLEST_SIDE, _SMALLEST_SIZE = 48, 5
# The widest psf that is sought unless a size is given: as a share of the shorter side, and at most.
_SHAKE_SHARE, _SHAPE_SHARE, _LARGEST = 1 / 5, 1 / 3, 136
_SPECTRUM_SIDE, _SPECTRUM_PIXELS = 512, 2**20
# Sharp photographs differ in their softness by Gaussians as wide as these.
_SHARP_SIGMAS = (0.45, 0.65)
# By how much a blur must outscore none, and a psf of free shape must outscore one with a formula.
# A scene's own departures from the model can earn that much.
_ODDS_AGAINST_BLUR, _ODDS_AGAINST_FREE_SHAPE = 40, 30
# A true blur leaves under half of the power in peaks, and explains the strong edges about as well
# as no blur does. A false one on a drawing or a chart costs three times as much, or more.
_MOST_IN_PEAKS, _EDGE_LAM, _MOST_EDGE_COST = 0.9, 0.2, 2.0
_LEAST_ZOOM, _MOST_ZOOM, _ZOOM_STEP = 0.5, 1.6, 1.05


def estimate(
    image: Any,
    kind: str = "auto",
    size: int | None = None,
    *,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    channel_axis: int | tuple[int, ...] | None = None,
) -> Array:
    """The psf that blurred a photograph, found from the photograph itself.

    A disc, a Gaussian and a streak are fitted to the picture's power spectrum, and shake of any
    shape is found from its edges. The one under which the spectrum is likeliest is returned.
    The blur is taken to be the same everywhere. A large picture is read where it has most detail.

    Args:
        image: A grey or colour picture of at least 48 × 48 pixels. NaN counts as not observed.
        kind: "shake", "disc", "gaussian" or "motion" if you know it. "auto" chooses between
            them, and returns [[1]] for a picture that is sharp or blank.
        size: The greatest width of the blur, in pixels. By default it is a fifth of the shorter
            side for shake and a third for the others, up to 136.
        mask: True where a pixel is to be ignored, such as on a subject that moved.
        weights: As in `deblur`. Pixels of weight 0 are ignored, and the others count alike.
        channel_axis: The axes of colours, and of frames that share the psf.

    >>> from scipy.signal import fftconvolve
    >>> from skimage.data import camera
    >>> from invprob import psfs
    >>> estimate(fftconvolve(camera(), psfs.disc(6.2), "valid"), "disc").shape
    (13, 13)
    """
    require_option(kind, KINDS, "kind")
    _require_picture(np.shape(image), channel_axis)
    frames, observed = grey_frames(image, 2, mask, weights, channel_axis)
    side = min(frames.shape[1:])
    shake_size, shape_size = _sizes(size, side)
    none = np.ones((1, 1))
    if not frames.any():
        return none
    pyramid = Pyramid(frames, observed)
    spectrum = _spectrum(pyramid, shape_size)
    if kind in _FITS:
        return _FITS[kind](spectrum, shape_size)
    shapes = [fit(spectrum, shape_size) for fit in _FITS.values()]
    best = max(shapes, key=spectrum.score)
    shake = placed(find_shake(pyramid, spectrum, shake_size, spectrum.noise(best)))
    if kind == "shake":
        return shake
    sharp = max(map(spectrum.score, [none, *map(gaussian, _SHARP_SIGMAS)]))
    scores = [
        sharp + _ODDS_AGAINST_BLUR,
        spectrum.score(best),
        spectrum.score(shake) - _ODDS_AGAINST_FREE_SHAPE,
    ]
    psf = (none, best, shake)[np.argmax(scores)]
    return psf if psf is none or _is_credible(psf, pyramid, spectrum) else none


def _is_credible(psf: Array, pyramid: Pyramid, spectrum: Spectrum) -> bool:
    """A pattern's spectrum has only peaks, and that of sharp tiles has the zeros of a streak."""
    if spectrum.share_in_peaks(psf) > _MOST_IN_PEAKS:
        return False
    size = max(psf.shape)
    regions = pyramid.regions(1.0, max(_SPECTRUM_SIDE, 3 * size), _SPECTRUM_SIDE**2)
    blurred, sharp = (
        Alternation(regions, k, size).cost(k, _EDGE_LAM) for k in (psf, np.ones((1, 1)))
    )
    return blurred < _MOST_EDGE_COST * sharp


def refine(
    image: Any,
    psf: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    channel_axis: int | tuple[int, ...] | None = None,
) -> Array:
    """A rough psf, corrected by the image that it blurred.

    It is scaled, by 0.5 to 1.6, to the width under which the image's spectrum is likeliest. In two
    dimensions its shape is then fitted to the picture's edges, if that is clearly likelier still.
    The keywords are as in `estimate`.

    >>> from scipy.signal import fftconvolve
    >>> from skimage.data import camera
    >>> from invprob import psfs
    >>> true = psfs.gaussian(2.0)
    >>> psf = refine(fftconvolve(camera(), true, "valid"), psfs.gaussian(2.6))
    >>> bool(abs(psf.max() / true.max() - 1) < 0.15)
    True
    """
    psf = _about_middle(psf)
    frames, observed = grey_frames(image, psf.ndim, mask, weights, channel_axis)
    if not frames.any():
        return psf
    if psf.ndim != 2 or min(frames.shape[1:]) < _SMALLEST_SIDE:
        return _rescaled(frames, psf)
    pyramid = Pyramid(frames, observed)
    spectrum = _spectrum(pyramid, max(psf.shape))
    scaled = fit_width(spectrum, partial(zoomed, psf), _LEAST_ZOOM, _MOST_ZOOM, _ZOOM_STEP)
    best = max(psf, scaled, key=spectrum.score)
    free = best
    for _ in range(2):
        free = finished(pyramid, free, spectrum.side // 2, spectrum.noise(best))
    if spectrum.score(free) - _ODDS_AGAINST_FREE_SHAPE > spectrum.score(best):
        return placed(free, centroid(psf))
    return best


def found_psf(image: Any, psf: Any, center: Any, oversampling: ArrayLike, **layout: Any) -> Array:
    """For `deblur`: an estimate if `psf` is None or a kind, and otherwise `psf` refined."""
    if psf is None or isinstance(psf, str):
        if center is not None or np.any(np.not_equal(oversampling, 1)):
            raise ValueError(
                "center and oversampling describe a psf that you give, but this one is to be "
                "estimated. Leave them out, or pass the psf."
            )
        require_option(kind := "auto" if psf is None else psf, KINDS, "psf")
        return estimate(image, kind, **layout)
    return refine(image, _about_middle(psf, center, oversampling), **layout)


def _about_middle(psf: Any, center: Any = None, oversampling: ArrayLike = 1) -> Array:
    if isinstance(psf, LinearOperator):
        raise ValueError(
            "psf is an operator, but only one psf for the whole field can be refined. Give one."
        )
    psf, center = prepared(psf, center, oversampling)
    return centred(psf, np.array(psf.shape) // 2 if center is None else center)


def _rescaled(frames: Array, psf: Array) -> Array:
    """By the evidence for any family of operators, which serves any number of axes."""
    from invprob.operators.convolution import Convolution
    from invprob.operators.parametrized import Parametrized
    from invprob.solvers.tikhonov import tikhonov

    family = Parametrized(
        lambda zoom: Convolution(zoomed(psf, zoom), frames.shape[1:], "periodic"),
        zoom=(_LEAST_ZOOM, _MOST_ZOOM),
    )
    return zoomed(psf, tikhonov(family, frames).parameters["zoom"])


def _spectrum(pyramid: Pyramid, size: int) -> Spectrum:
    return Spectrum(pyramid.regions(1.0, max(_SPECTRUM_SIDE, 3 * size), _SPECTRUM_PIXELS))


def _sizes(size: int | None, side: int) -> tuple[int, int]:
    """The greatest widths of shake, and of a psf with a formula."""
    if side < _SMALLEST_SIDE:
        raise ValueError(
            f"The picture's shorter side has {side} pixels, but at least {_SMALLEST_SIDE} are "
            "needed to tell a blur from the scene. Pass more of the picture, or give its psf."
        )
    if size is None:
        return min(int(side * _SHAKE_SHARE), _LARGEST), min(int(side * _SHAPE_SHARE), _LARGEST)
    if require_number(size, "size") > side / 2:
        raise ValueError(
            f"size is {size}, but a picture whose shorter side has {side} pixels cannot show a "
            f"blur wider than {side // 2}. Give a smaller size, or leave it out."
        )
    return (max(math.ceil(size), _SMALLEST_SIZE),) * 2


def _require_picture(shape: tuple[int, ...], channel_axis: int | tuple[int, ...] | None) -> None:
    is_colour = len(shape) == 3 and min(shape[0], shape[-1]) <= MAX_COLOURS
    channels = int(is_colour) if channel_axis is None else np.size(channel_axis)
    if len(shape) - channels != 2:
        raise ValueError(
            f"image has shape {tuple(shape)}, but a psf can be found only from a 2-D picture. For "
            "a series of pictures, pass channel_axis. For a volume, give the psf: see "
            "psfs.from_points and psfs.microscope. For a signal, give a rough one and refine it."
        )
