"""A radial kernel as a function of distance, in plain NumPy."""

import math
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array


class Profile(NamedTuple):
    """k = exp(−s), or with `root`, k = (1 + linear·r + quadratic·r²)·exp(−r) at r = √s.

    s is Σₖ(xₖ − zₖ)², or Σₖ|xₖ − zₖ| with `manhattan`.
    """

    manhattan: bool = False
    root: bool = False
    linear: float = 0.0
    quadratic: float = 0.0


def plain_matrix(profile: Profile, scale: Array, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
    """The kernel matrix without the compiler."""
    from scipy.spatial.distance import cdist

    metric, power = ("cityblock", 1) if profile.manhattan else ("sqeuclidean", 2)
    return values(profile, cdist(X, Z, metric, w=scale**power), dtype)


def values(profile: Profile, s: Array, dtype: np.dtype[Any]) -> Array:
    """k from s, which is overwritten."""
    r = np.sqrt(s, out=s) if profile.root else s
    limit = -math.log(np.finfo(dtype).tiny) / 2
    factors: list[Array] = []
    if not r.max(initial=0) < limit:
        factors.append(r < limit)
        np.minimum(r, limit, out=r)
    if profile.linear:
        factors.append(1 + r * (profile.linear + r * profile.quadratic))
    k: Array = np.exp(np.negative(r, out=r), out=r)
    for factor in factors:
        k *= factor
    return k.astype(dtype, copy=False)
