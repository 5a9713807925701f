"""The Radon transform of a slice, in a parallel or a fan beam."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute import fft
from invprob.compute.arrays import Array, safe_divide
from invprob.compute.constant import Constant
from invprob.compute.device import on_device, to_host
from invprob.compute.threads import parallel_stream
from invprob.core.operator import LinearOperator, Map
from invprob.core.space import ShapeLike
from invprob.operators.radon_geometry import Geometry, as_geometry, radians_suspected
from invprob.operators.radon_sweeps import plan_sweeps

_THREADED_WORK = 2**22  # pixels times views
# The gain on differences between the views' masses, which a fan or a short detector lets through,
# as a share of the gain on their mean.
_MASS_LEAK = 0.05


class Radon(LinearOperator):
    """Line integrals of an image, as a sinogram[angle, detector], with an exact adjoint.

    The image is centred on the rotation axis. Row 0 is its top, x runs right and y up, and at
    the angle a the parallel ray through (x, y) lands at x·cos a + y·sin a. A datum is the mean
    of the integrals over its detector cell, so no pixel is missed, whatever the two sizes.

    Args:
        shape: The rows and columns of a slice. A stack of slices is a batch.
        angles_deg: The angle of each view, in degrees and in any order.
        detectors: How many there are. By default they see the whole image at every angle.
        axis: The detector index at which the rotation axis is seen; by default the middle,
            (detectors − 1)/2.
        pixel_size: The side of a pixel.
        detector_size: The distance between detectors, in the same unit.
        fan: (source_to_axis, source_to_detector) in that unit, for a fan beam on a flat
            detector. The source is then at source_to_axis·(sin a, −cos a).

    >>> Radon((2, 2), [0, 90], detectors=2) @ np.array([[1, 2], [3, 4]])
    array([[4., 6.],
           [7., 3.]])
    """

    trusted = batched = stationary = True

    def __init__(
        self,
        shape: ShapeLike,
        angles_deg: ArrayLike,
        detectors: int | None = None,
        axis: float | None = None,
        pixel_size: float = 1,
        detector_size: float = 1,
        fan: tuple[float, float] | None = None,
    ) -> None:
        scan = as_geometry(shape, angles_deg, detectors, axis, pixel_size, detector_size, fan)
        if doubt := radians_suspected(scan.angles):
            warnings.warn(doubt, stacklevel=2)
        super().__init__(scan.shape, (len(scan.angles), scan.detectors))
        self.geometry = scan
        self._plans: dict[bool, list[Any]] = {}

    @classmethod
    def of(cls, scan: Geometry) -> "Radon":
        """The operator of a geometry that has been checked."""
        sizes = scan.detectors, scan.axis, scan.pixel_size, scan.detector_size
        return cls(scan.shape, np.rad2deg(scan.angles), *sizes, scan.fan)

    def _sweeps(self, x: Array) -> list[Any]:
        if (kind := on_device(x)) not in self._plans:
            self._plans[kind] = plan_sweeps(self.geometry, for_device=kind)
        return self._plans[kind]

    def _forward(self, f: Array) -> Array:
        images = f.reshape(-1, *self.domain.shape)
        g = np.empty((len(images), self.codomain.size), f.dtype, like=f)
        parts = _each(lambda sweep, f: sweep.project(f), self._sweeps(f), images, self.geometry)
        for member, sweep, values in parts:
            g[member, sweep.rays.near(g)] = values
        return g.reshape(self.domain.batch_shape(f) + self.codomain.shape)

    def _adjoint(self, g: Array) -> Array:
        return back_project(g, self.geometry, self._sweeps(g))

    def dual_preconditioner(self, weights: Array, lam: float) -> Map:
        """A filter along the detector: a ramp, which levels off where views no longer overlap.

        Every view holds about the same mass, so AAᴴ all but misses differences between masses.
        """
        scan, gain = self.geometry, weights.mean() * self.geometry.ray_gain
        gains = Constant(1 / (gain * scan.overlap + lam))
        unequal = float(1 / (gain * math.hypot(1, _MASS_LEAK * len(scan.angles)) + lam))
        alike = np.broadcast_to(to_host(weights) ** 0.5, self.codomain.shape).mean(axis=1)
        unit = Constant(safe_divide(alike, float(np.linalg.norm(alike))))

        def precondition(r: Array) -> Array:
            coefficients = fft.cosine(r, 1)
            masses, u, factors = coefficients[..., 0], unit.like(r), gains.like(r)
            common = (masses * u).sum(axis=-1, keepdims=True) * u
            masses = factors[:1] * common + unequal * (masses - common)
            coefficients *= factors
            coefficients[..., 0] = masses
            return fft.cosine(coefficients, 1, inverse=True)

        return precondition


def back_project(g: Array, geometry: Geometry, sweeps: list[Any], **options: int) -> Array:
    """The sum of the sweeps' back-projections of each sinogram in the batch g."""
    sinograms = g.reshape(-1, math.prod(g.shape[-2:]))
    f = np.zeros((len(sinograms), *geometry.shape), g.dtype, like=g)

    def spread(sweep: Any, sinogram: Array) -> Any:
        return sweep.back_project(sinogram[sweep.rays.near(sinogram)], **options)

    for member, _, image in _each(spread, sweeps, sinograms, geometry):
        f[member] += image
    return f.reshape(g.shape[:-2] + geometry.shape)


def _each(
    action: Callable[[Any, Array], Array], sweeps: list[Any], batch: Array, geometry: Geometry
) -> Iterator[tuple[int, Any, Array]]:
    """(member, sweep, result) for each pair of the two, on all cores if that pays."""
    large = len(geometry.angles) * math.prod(geometry.shape) >= _THREADED_WORK
    run: Any = parallel_stream if large and not on_device(batch) else map
    pairs = product(range(len(batch)), sweeps)
    yield from run(lambda pair: (*pair, action(pair[1], batch[pair[0]])), pairs)
