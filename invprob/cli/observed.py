"""A picture's intensities as data, with the values that are to be ignored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from invprob.cli.picture import Picture
from invprob.compute.arrays import Array, Shape
from invprob.imaging.tiles import Window


@dataclass(frozen=True)
class Observed:
    """Its windows are masked arrays of floats."""

    picture: Picture
    mask: Array | None

    @property
    def shape(self) -> Shape:
        return self.picture.shape

    def __getitem__(self, window: Window) -> Any:
        values = self.picture.within(window).floats()
        intensities = self.picture.without_alpha(values)
        ignored = ~np.isfinite(intensities)
        # What lies under a transparent pixel is arbitrary, and often black.
        if self.picture.has_alpha and (alpha := values[..., -1:]).any():
            ignored |= alpha == 0
        if self.mask is not None:
            ignored |= self.mask[window]
        return np.ma.masked_array(intensities, ignored)
