"""The spectrum of correlated noise, from a picture's flattest patches (after Ponomarenko, 2007).

Noise is equally strong in all patches, and texture is not. So power counts as noise only as far as
it stays the same from the flattest patches to the next flattest.
"""

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.loop_limits import SIDE

FREQUENCY = np.add.outer(np.arange(SIDE), np.arange(SIDE))
"""Of each coefficient of a patch's DCT, as the sum of its indices."""

_FLATTEST, _NEXT = 0.06, (0.15, 0.3)  # shares of the patches, in order of their texture
_LEAST_PATCHES = 2000  # with fewer, the flattest are too few to tell a spectrum from chance
_TEXTURE = 1.5  # a texture's excess deviation is under this power of its growth to the next patches
_CHANCE = 1.1  # a deviation within this factor of the white level is taken for white
_NEARLY_WHITE = 0.07  # and so is a whole spectrum this near it, in the root mean square
_MODEST_RISE = 0.4
_SHADING = 2  # up to this frequency even a flat patch shows the scene, so the noise is extrapolated
_FLATTENING = 0.5  # a smooth spectrum rises there by this power of its rise in the band above


def noise_spectrum(power: Array, white: float) -> Array:
    """The deviation in each DCT coefficient, from their squares in many patches.

    It is `white` wherever the patches do not show otherwise.
    """
    flat = np.full((SIDE, SIDE), white)
    if len(power) < _LEAST_PATCHES:
        return flat
    most, growth = _flattest(power)
    least = most / growth**_TEXTURE
    deviations = np.select([least > _CHANCE * white, _CHANCE * most < white], [least, most], flat)
    # Correlated noise falls off up to the highest frequencies. A plateau there is white noise,
    # and a modest rise below it is more likely a fine texture.
    falls = _rms(most[_band(8, 10)]) > _CHANCE * _rms(most[_band(11, 14)])
    departure = _rms((deviations - white)[FREQUENCY > _SHADING])
    if departure <= (_NEARLY_WHITE if falls else _MODEST_RISE) * white:
        return flat
    near, far = _rms(deviations[_band(3, 4)]), _rms(deviations[_band(5, 7)])
    extrapolated = near * (near / far) ** _FLATTENING if far else near
    return np.where(FREQUENCY > _SHADING, deviations, np.minimum(extrapolated, _CHANCE * most))


def _flattest(power: Array) -> tuple[Array, float]:
    """The deviations in the flattest patches, and the factor by which the next have more power.

    Stationary noise is independent between even and odd coefficients, so patches that are chosen
    by one kind give a fair measure of the other.
    """
    variances, growths = np.zeros((SIDE, SIDE)), []
    ends = (np.array([_FLATTEST, *_NEXT]) * len(power)).astype(int)
    for measured in FREQUENCY % 2 == 0, FREQUENCY % 2 == 1:
        texture = power[:, ~measured & _band(1, 6)].sum(axis=1)
        first, _, following, _ = np.split(power[np.argsort(texture)], ends)
        variances[measured] = first.mean(axis=0)[measured] + np.finfo(np.float32).tiny
        middle = measured & _band(_SHADING + 1, 7)
        low, high = (
            np.median(np.mean(x[:, middle] / variances[middle], axis=1)) for x in (first, following)
        )
        growths.append(max(high / low, 1.0) if low else np.inf)
    return np.sqrt(variances), float(np.sqrt(np.prod(growths)))


def _rms(x: Array) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _band(lowest: int, highest: int) -> Array:
    return (lowest <= FREQUENCY) & (highest >= FREQUENCY)
