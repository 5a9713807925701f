"""Deblurring in one call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.device import as_array, require_unmasked
from invprob.compute.tracking import attached, trainable
from invprob.core.driver import Callback
from invprob.core.options import require_number, require_option
from invprob.core.solution import Solution
from invprob.imaging import fixed_penalties
from invprob.imaging.blind.estimation import found_psf
from invprob.imaging.blur import blur, prepared, with_gradient
from invprob.imaging.channels import by_channel
from invprob.imaging.defaults import with_defaults
from invprob.imaging.frames import Frames
from invprob.imaging.large import in_tiles_if_large
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.observation import Observation, Request
from invprob.imaging.overlaps import of_deblur_call
from invprob.imaging.photograph import restorer as photograph
from invprob.imaging.photons import restorer as photons
from invprob.imaging.pilot import gradient_solution
from invprob.operators.varying import VaryingConvolution

# Each returns f in the image's shape, and in `settings` the keywords for what it chose.
_RESTORERS: dict[str, Callable[[Observation, Request], Solution]] = {
    **dict.fromkeys(fixed_penalties.PENALTIES, fixed_penalties.restore),
    "gradient": gradient_solution,
    "patches": photograph.restore,
    "log": photons.restore,
}
PENALTIES = ("auto", *_RESTORERS)
BOUNDARIES = ("unknown", "periodic", "reflect", "zero")
_NEGLIGIBLE_LAM = 1e-6  # leaves a sharp picture as it is, but for filling its gaps


@in_tiles_if_large(of_deblur_call)
@by_channel
def deblur(
    image: Any,
    psf: Any = None,
    lam: Any = "auto",
    *,
    penalty: str = "auto",
    boundary: str = "unknown",
    bounds: Any = None,
    loss: Any = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    noise: Any = None,
    saturation: float | str | None = "auto",
    background: Any = None,
    refine: bool = False,
    psf_error: float | None = None,
    gamma: float | None = None,
    scale: Any = None,
    channel_axis: int | tuple[int, ...] | None = None,
    center: ArrayLike | None = None,
    oversampling: ArrayLike = 1,
    std: bool = False,
    tol: float | None = None,
    x0: Any = None,
    method: str = "auto",
    max_iter: int | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Fit psf ∗ f to the image under a prior on f, with the psf normalised to sum 1.

    By default the noise, clipped and hot pixels, the prior and its weight are read from the image,
    and `sol.settings` repeats them. Under "gradient", f minimises
    ½‖psf ∗ f − image‖² + (λ/2)‖∇f‖², and `sol.gap` certifies that.

    `sol.f` has the image's shape and units, and is not clipped. Pixels that were not observed
    are estimated from their neighbours; only a frame with no observed pixel stays NaN.

    Args:
        image: An array with any number of axes. NaN pixels count as not observed.
        psf: The point spread function, with one axis for each that is blurred. A measured one is
            centred and freed of its camera's offset. Or a list with one for each channel, or a
            `VaryingConvolution`. With None, or a kind such as "disc", it is found by
            `psfs.estimate`, and a sharp picture comes back as it was.
        lam: As in `tikhonov`. It may be an array with one λ for each channel.
        penalty: "patches" for photographs or "log" for photon counts, which have no gap. Or
            "gradient", "laplacian" (second order), "identity", or "tv" for λ·Σ|∇f|. "auto" chooses
            among the first three, and is "gradient" beside a numeric `lam` or a solver's option.
        boundary: "unknown" lets the scene go on beyond the frame: it is solved for on a padded
            grid, to which `sol.objective` and `sol.gap` refer. "periodic", "reflect" and "zero"
            are those of `Convolution`.
        bounds: (lowest, highest) as in `minimize`, such as (0, None) for light.
        loss: One of `losses` in place of the square, such as `Poisson()` for photon counts.
        mask: True where a pixel is to be ignored, in the shape of the image or of one channel.
            The mask of a masked array is used too.
        weights: What each squared residual is multiplied by, such as 1/variance; shaped as `mask`.
        noise: The standard deviation of a pixel, if known: a number, one for each channel, or an
            array shaped as `mask`. Or a `NoiseModel`, or a frame's `Covariance`.
        saturation: The level from which a pixel only says "at least this bright", or None.
        background: Light or an offset that is added after the blur, and is no part of f: a number,
            or an array shaped as `mask`.
        refine: True to correct a rough psf from the image first, by `psfs.refine`.
        psf_error: The expected ‖psf − true psf‖ / ‖psf‖, if known.
        gamma: The exponent that turns values into light, such as 2.2 for sRGB, if known.
        scale: What converts `lam` to the weight of "patches" or "log". `sol.settings` has it.
        channel_axis: The axis or axes of colours and frames, which are restored apart. Those of
            unlike noise get their own λ, as `sol.member_lams` shows.
            If the image has one axis more than the psf, the default is a last axis of at most
            four colours, or else a first axis that is the shortest.
        center: The index of the psf's origin, by default psf.shape // 2 or a bead's centre.
        oversampling: How many of the psf's samples span one pixel. See `psfs.binned`.
        std: True for `sol.std`, each pixel's standard deviation under the `posterior`.
        tol: As in `tikhonov`. The default is as loose as the eye allows.
        x0: An image or an earlier solution to start from.
        method: As in `tikhonov`, or in `minimize` with bounds, a loss or "tv".
        max_iter: The most steps to take for a frame.
        callback: Called with each iterate, on the padded grid if the boundary is unknown.

    >>> scene = np.add.outer(np.arange(32.0), np.arange(32.0))
    >>> deblur(scene, np.ones((3, 3)), lam=0.01).f.shape
    (32, 32)
    """
    require_option(penalty, PENALTIES, "penalty")
    require_option(boundary, BOUNDARIES, "boundary")
    if psf is None or isinstance(psf, str) or refine:
        psf = found_psf(
            image, psf, center, oversampling, mask=mask, weights=weights, channel_axis=channel_axis
        )
        center, oversampling = None, 1
        if psf.size == 1 and penalty == "auto" and isinstance(lam, str) and lam == "auto":
            penalty, lam = "gradient", _NEGLIGIBLE_LAM
    given_image, given_psf = image, psf
    psf, center = prepared(psf, center, oversampling)
    # With `attached`, autograd follows the image through all that is done to it on its device.
    image = image if np.ma.isMaskedArray(image) else as_array(attached(image), "image")
    frames = Frames(image, psf.shape, channel_axis, mask, weights)
    if np.ndim(noise):
        frames.weigh_by(noise)
    frames.follow(weights, noise)
    if psf_error is not None:
        psf_error = require_number(psf_error, "psf_error", allow_zero=True)
    tracked_psf = with_gradient(psf, given_psf, oversampling, image)
    observation = Observation(
        image=image,
        frames=frames,
        psf=psf,
        varies=isinstance(given_psf, VaryingConvolution),
        center=center,
        boundary=boundary,
        blur=blur(tracked_psf, frames.shape, boundary, center),
        noise=1.0 if np.ndim(noise) else noise,
        background=None if background is None else frames.as_image(background, "background"),
        psf_error=psf_error,
        gamma=None if gamma is None else require_number(gamma, "gamma"),
    )
    request = Request(
        penalty=penalty,
        lam=lam,
        scale=scale,
        bounds=bounds,
        loss=loss,
        std=std,
        tol=tol,
        x0=require_unmasked(getattr(x0, "f", x0), "x0"),
        method=method,
        max_iter=max_iter,
        callback=callback,
    )
    tensors = trainable(given_image, given_psf, lam, weights, noise, background)
    observation, request = with_defaults(observation, request, saturation, bool(tensors))
    solution = _RESTORERS[request.penalty](observation, request)
    if tensors and request.penalty not in fixed_penalties.PENALTIES:
        from invprob.compute.autograd import refused

        message = f'deblur has no gradient under "{request.penalty}". Pass penalty="gradient".'
        solution = replace(solution, f=refused(solution.f, tensors, message))
    psf = given_psf if observation.varies else psf
    is_modelled = observation.noise_model and not np.ndim(noise)
    settings = {
        "psf": psf,
        "center": center,
        "penalty": request.penalty,
        "boundary": boundary,
        "bounds": bounds,
        "loss": loss,
        "noise": NoiseModel.of(noise) if is_modelled else noise,
        "saturation": observation.saturation,
        "background": background,
        "channel_axis": frames.channel_axes,
    }
    if solution.noise is None and not frames.is_weighted:
        solution = replace(solution, noise=observation.pixel_noise)
    return replace(
        solution, psf=psf, penalty=request.penalty, settings=settings | solution.settings
    )
