"""What every rule needs to know of a problem, however it was found."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from invprob.compute.arrays import Array, Shape

_PATCH_SIZE = 2**15
# A model whose evidence is this many nats below the best is left out of an ensemble.
NEGLIGIBLE = 7


class Ensemble(NamedTuple):
    """Gaussian models of the unknown and the noise, fitted to the data. Axis 0 runs over them."""

    log_evidence: Array
    """ln p(data | model) + ln P(model), up to a constant that all share."""
    errors: Array
    """[model, λ]: the posterior mean of ‖f_λ − truth‖²."""
    variance: Array
    """Of the noise in a datum of weight 1."""
    correlation: Array
    """Of the noise in neighbouring data."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SpectralModel:
    """The data, split along the eigenvectors of G = A(LᴴL)⁺Aᴴ.

    At λ, the solution keeps the share s/(s + λ) of a component with eigenvalue s and leaves the
    rest in the residual. A node stands for one component, for many alike, or for a point of a
    quadrature rule. The first arrays run over the nodes.
    """

    values: Array
    """The eigenvalues s. Data outside the operator's range have s = 0."""
    power: Array
    """The squared norm of the data at each node."""
    count: Array
    """How many dimensions of the data each node holds."""
    gain: Array
    """‖Ax‖²/‖x‖² for the node's component x of the solution; constant if that is not known."""
    span: tuple[float, float]
    """The λ between which the model holds."""
    free: float = 0
    """The dimensions that a bias or the null space of L fits exactly. They have no node."""
    is_exact: bool = True
    frequency: Array | None = None
    """The squared angular frequency, if the components are waves on the data's grid."""
    squared_power: Array | None = None
    """For waves, the sum of their powers' squares, scaled to 1 a dimension for unit noise."""
    effective_lams: Callable[[Array], Array] = np.asarray
    """Under uneven weights, the λs at which evenly weighted data give the same solutions."""
    filtered: Callable[[Array], Array] | None = None
    """From rows of factors on the nodes, a patch of the filtered data: [row, member, *grid]."""
    leave_one_out: Callable[[Array], Array] | None = None
    """From λs, Σ w·(the error at a datum that is left out)²."""
    ensemble: Callable[[Array, float | None], Ensemble] | None = None
    """From the shares kept, [λ, node], and the noise's variance if it is known: the models over
    which the default rule averages."""

    @property
    def size(self) -> float:
        """The number of data."""
        return float(self.count.sum() + self.free)


# Yields ever better models. It is sent the λ chosen on each, and ends once that λ is settled.
# If it gives up before, it returns the reason.
Refinement: TypeAlias = Generator[SpectralModel, float, Any]


def full_span(values: Array, floor: float) -> tuple[float, float]:
    """The λ outside which the solution no longer changes, down to `floor` at the least."""
    positive = values[values > 0]
    if not positive.size:
        return 1.0, 1.0
    top = float(positive.max())
    return min(max(1e-8 * float(positive.min()), floor), top), 1e4 * top


def patch(shape: Shape) -> tuple[slice, ...]:
    """A central part of a grid, large enough to show how noise is correlated."""
    lengths = list(shape)
    while math.prod(lengths) > _PATCH_SIZE:
        lengths[int(np.argmax(lengths))] //= 2
    return tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(shape, lengths, strict=True))
