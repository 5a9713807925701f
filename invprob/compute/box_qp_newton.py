"""The problem of `box_qp`, by steps in which all entries move at once."""

from collections.abc import Callable

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.box_qp import Box, least_curvature

_MAX_PRODUCTS = 300
_MAX_LEAPS = 12


def leap(K: Array, gradient: Array, c: Array, box: Box) -> tuple[Array, Array]:
    """(c, its gradient) after Newton's steps on the entries that can move, for a small dense K.

    A step that gains nothing is damped, which makes up for a K that is nearly singular.
    """
    damping = floor = 8 * least_curvature(K)
    K = K.astype(float)
    for _ in range(_MAX_LEAPS):
        right, left = box.slopes(c, gradient)
        if not box.violation(right, left):
            break
        multiplier = (left.max() + right.min()) / 2 if box.holds_sum else 0
        slope, lowest, highest = box.piece(c, gradient - multiplier)
        free = ((slope < 0) | (c > lowest)) & ((slope > 0) | (c < highest))
        piece = box._replace(lowest=lowest, highest=highest)
        new = _newton_point(K, damping, slope, c, piece, np.flatnonzero(free))
        change = K @ (new - c)
        if (slope + change / 2) @ (new - c) < 0:
            c, gradient = new, gradient + change
            if damping == floor and np.array_equal(free, (lowest < c) & (c < highest)):
                break
            damping = max(damping / 10, floor)
        elif damping > K.diagonal().max():
            break
        else:
            damping = max(10 * damping, K.diagonal().mean() / 100)
    return c, gradient


def _newton_point(K: Array, damping: float, slope: Array, c: Array, box: Box, rows: Array) -> Array:
    """Those of the `rows` that would leave the box stop at its edge, and the others go again."""
    new = c.copy()
    while len(rows):
        step, band = new - c, K[rows]
        block = band[:, rows]
        block.flat[:: len(rows) + 1] += damping
        sides = np.array([-slope[rows] - band @ step, np.ones(len(rows))])
        move, spread = np.linalg.solve(block, sides.T).T
        if box.holds_sum:
            move -= spread * ((move.sum() + step.sum()) / spread.sum())
        wanted = c[rows] + move
        allowed = np.minimum(np.maximum(wanted, box.lowest[rows]), box.highest[rows])
        is_inside = allowed == wanted
        if is_inside.all():
            new[rows] = wanted
            return new
        new[rows], rows = np.where(is_inside, c[rows], allowed), rows[is_inside]
    return c if box.holds_sum else new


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
    gain, step = 1.0, np.zeros_like(c)
    change = step
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1)
    for count in range(_MAX_PRODUCTS):
        slope, lowest, highest = box.piece(c, gradient)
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
