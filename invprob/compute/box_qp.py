"""min ½cᵀKc + gᵀc + ε‖c‖₁ over a box, from a dense K or from products with it.

A dense one is solved by sequential minimal optimisation. If the sum of c is held, a step moves the
steepest entry up and its best partner down. Otherwise it moves the one entry that gains most.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array

MAX_SIZE = 2**12
PLAIN_SIZE = 300  # up to here a solve is done before the compiler is loaded
_MAX_PRODUCTS = 300


class Box(NamedTuple):
    """The limits of c, the ε of its norm, and whether its sum is held."""

    lowest: Array
    highest: Array
    tube: float
    holds_sum: bool

    def part(self, index: Any) -> "Box":
        return self._replace(lowest=self.lowest[index], highest=self.highest[index])

    def slopes(self, c: Array, gradient: Array) -> tuple[Array, Array]:
        """The objective's derivatives to the right and to the left; ±∞ where c cannot move."""
        right = np.where(c < self.highest, np.where(c >= 0, self.tube, -self.tube), np.inf)
        left = np.where(c > self.lowest, np.where(c > 0, self.tube, -self.tube), -np.inf)
        return gradient + right, gradient + left

    def violation(self, right: Array, left: Array) -> float:
        """The steepest descent that one step could follow."""
        if self.holds_sum:
            return float(left.max() - right.min())
        return float(max(left.max(), -right.min()))


def descend(K: Array, gradient: Array, c: Array, box: Box, enough: float, steps: int) -> Array:
    """A better c. `gradient` is Kc + g. It stops once the violation is down to `enough`.

    Steps are chosen in K's precision, and c keeps its own. K has at most `MAX_SIZE` rows.
    """
    if len(c) <= PLAIN_SIZE:
        return plain_descend(K, gradient, c, box, enough, steps)
    from invprob.compute.box_qp_loops import descend_in_place

    # In these units no square leaves the range of float32. A power of two rounds nothing.
    unit, real = 2.0 ** np.frexp(enough)[1], K.dtype.type
    c, lowest, highest = c / unit, box.lowest / unit, box.highest / unit
    limits = lowest, highest, real(box.tube / unit), box.holds_sum
    scaled = (gradient / unit).astype(real)
    descend_in_place(K, scaled, c, *limits, real(least_curvature(K)), enough / unit, steps)
    return np.asarray(c * unit)


def plain_descend(
    K: Array, gradient: Array, c: Array, box: Box, enough: float, steps: int
) -> Array:
    """The same without the compiler."""
    c, gradient, diagonal, floor = c.copy(), gradient.copy(), K.diagonal(), least_curvature(K)
    for _ in range(steps):
        right, left = box.slopes(c, gradient)
        if box.violation(right, left) <= enough:
            break
        i = np.argmin(right)
        if box.holds_sum:
            descent, curvature = left - right[i], diagonal + diagonal[i] - 2 * K[i]
        else:
            descent, curvature = np.maximum(left, -right), diagonal
        lengths = np.maximum(descent, 0) / np.maximum(curvature, floor)
        j = np.argmax(lengths * np.maximum(descent, 0))
        moves = [(i, 1), (j, -1)] if box.holds_sum else [(j, 1 if right[j] < 0 else -1)]
        # An entry stops at 0, where the norm bends, and at its limit.
        ends = [
            0.0 if box.tube and sign * c[k] < 0 else (box.highest if sign > 0 else box.lowest)[k]
            for k, sign in moves
        ]
        rooms = [abs(end - c[k]) for end, (k, _) in zip(ends, moves, strict=True)]
        length = min(lengths[j], *rooms)
        for (k, sign), end, room in zip(moves, ends, rooms, strict=True):
            c[k] = end if length == room else c[k] + sign * length
            gradient += sign * length * K[k]
    return c


def least_curvature(K: Array) -> float:
    """What stands in for a curvature that is 0 to rounding, as between two equal points."""
    return float(4 * np.finfo(K.dtype).eps * K.diagonal().max()) or 1.0


def descend_by_products(
    product: Callable[[Array], Array],
    diagonal: Array,
    gradient: Array,
    c: Array,
    box: Box,
    share: float,
) -> Array:
    """A better c, at which `share` is left of the squared gradient that can act. No sum is held.

    A step costs one product. It is that of BFGS, from `diagonal` and the last step alone, on the
    entries that can move, and ends where each of them meets its limit or 0.
    """
    lowest, highest, gain = box.lowest, box.highest, 1.0
    step = change = np.zeros_like(c)
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1)
    for count in range(_MAX_PRODUCTS):
        slope = gradient
        if box.tube:
            # The side of 0 on which each entry is, or to which it is pulled.
            side = np.copysign(np.inf, c - (c == 0) * gradient)
            slope = gradient + np.copysign(box.tube, side)
            lowest = np.maximum(box.lowest, np.minimum(side, 0))
            highest = np.minimum(box.highest, np.maximum(side, 0))
        free = ((slope < 0) & (c < highest)) | ((slope > 0) & (c > lowest))
        scales = free / diagonal
        downhill = -scales * slope
        steepness = -float(downhill @ slope)
        if count == 0:
            enough = share * steepness
        if steepness <= enough:
            break
        directions, step = [gain * downhill], free * step
        if (curvature := float(step @ change)) > 0:
            scaled, along = scales * change, float(step @ slope) / curvature
            gain = curvature / float(scaled @ change)
            direction = gain * (downhill + along * scaled)
            directions.insert(0, direction - (along + float(direction @ change) / curvature) * step)
        for direction in directions:
            new = np.minimum(np.maximum(c + direction, lowest), highest)
            step = new - c
            if (descent := -float(slope @ step)) > 0:
                break
        else:
            break
        change = product(step)
        # A whole step puts entries exactly on their limits, so it is taken if it gains at all.
        if (curvature := float(step @ change)) > 1.8 * descent:
            step, change = (x * (descent / curvature) for x in (step, change))
            new = c + step
        c, gradient = new, gradient + change
    return c
