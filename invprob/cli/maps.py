"""Files that hold one number for each pixel: a psf, a mask or weights."""

from argparse import Namespace
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from invprob.cli import files
from invprob.cli.picture import CommandError, Picture, Request
from invprob.compute.arrays import Array


def read(path: Path, options: Namespace, expects_stack: bool) -> Picture:
    return files.read(Request(path, options.max_values, options.part, expects_stack=expects_stack))


def grey(layer: Picture, path: Path) -> Array:
    """The mean of the colours or, on a transparent layer, the amount of paint."""
    values = _numbers(layer)
    if "S" not in layer.axes:
        return values
    brightness: Array = layer.without_alpha(values).mean(axis=-1, dtype=float)
    if not _is_transparent(layer):
        return brightness
    opacity: Array = values[..., -1] / values[..., -1].max()
    paint = brightness[opacity > 0]
    if paint.any() and not paint.all():
        raise _ambiguous(path, "has both black and lighter paint on a transparent layer")
    return opacity * brightness if paint.any() else opacity


def as_mask(layer: Picture, path: Path, image: Picture) -> Array:
    """True at the image's values that are to be ignored."""
    # A stroke of any colour marks all the colours of a pixel.
    if "S" not in image.axes and layer.values.shape == image.values.shape:
        return _numbers(layer).astype(bool)
    mask: Array = grey(layer, path) != 0
    if _is_transparent(layer) and mask.mean() > 0.5:
        raise _ambiguous(path, "is mostly paint, so its transparent holes may be what is marked")
    return _spread(mask, path, image)


def as_weights(layer: Picture, path: Path, image: Picture) -> Array:
    """A weight for each of the image's intensities."""
    if layer.values.shape == image.shape:
        return _numbers(layer)
    return _spread(grey(layer, path), path, image)


def _numbers(layer: Picture) -> Array:
    """The values, among which a no-data value is only a number: a mask's is often 0."""
    return replace(layer, no_data=None).floats().astype(float, copy=False)


def _is_transparent(layer: Picture) -> bool:
    return layer.has_alpha and bool(layer.values[..., -1].min() < layer.values[..., -1].max())


def _ambiguous(path: Path, reason: str) -> CommandError:
    return CommandError(f"{path} {reason}. Save it as white on black, without transparency.")


def _spread(values: Array, path: Path, image: Picture) -> Array:
    """Values for one plane or for all, in the shape of the image's intensities."""
    shape = image.shape
    for letters in (image.axes.replace("S", ""), "ZYX", "YX"):
        kept = [letter in letters for letter in image.axes]
        if values.shape == tuple(compress(shape, kept)):
            return np.broadcast_to(values.reshape(np.where(kept, shape, 1)), shape)
    raise CommandError(f"{path} has shape {values.shape}, but the image has shape {shape}.")
