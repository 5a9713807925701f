"""Make the residual Aᴴz − Σ Kₖᴴyₖ orthogonal to the null space of a penalty's operator.

z and the multipliers of the constraints move, each within its limits. The penalties' dual
variables stay as they are. If that fails, all become 0, which is always balanced.
"""

from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import EPS, Array, dot, flatten, safe_divide
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.convex.split import Absorber, Split
from invprob.functions.duality import balanced_in_box, balanced_on_simplex
from invprob.functions.loss import Numbers
from invprob.functions.terms import Regulariser

_ROUNDING = 1e3 * EPS


class _Multiplier(NamedTuple):
    """One constraint's dual variable, and what it sees of each null vector."""

    y: Array
    limits: tuple[Numbers, Numbers]
    columns: Array


def balanced(
    split: Split, terms: list[Regulariser], absorber: Absorber, z: Array, ys: list[Array]
) -> tuple[Array, list[Array]]:
    problem, vectors, images = split.problem, absorber.vectors, absorber.normal.null_images
    if not len(vectors):
        return problem.feasible(z), ys
    if split.is_complex:
        vectors, images = (np.concatenate([x, 1j * x]) for x in (vectors, images))
    noise = _ROUNDING + absorber.normal.null.vector_error
    moving = {}
    for k in split.constraint_terms:
        columns = terms[k].dual_span(vectors)
        columns = problem.domain.scale(1.0 * (problem.domain.norm(columns) > noise), columns)
        limits = terms[k].dual_limits(ys[k])
        if columns.any() and np.any(limits[0] < limits[1]):
            moving[k] = _Multiplier(ys[k], limits, columns)
    totals = np.zeros((*problem.domain.batch_shape(split.flat[0]), len(vectors)))
    for k in set(range(len(ys))) - {*absorber.scales, *split.constraint_terms}:
        part, ndim = split.operators[k].apply_transpose(ys[k]), problem.domain.ndim
        along = to_host((flatten(part, ndim) @ flatten(vectors, ndim).conj().T).real)
        totals += along * (abs(along) > noise * dot(part, part) ** 0.5)
    if not (moving or totals.any()):
        return _data_alone(split, z, absorber.normal.null_images), ys
    balance = _of_classes if problem.loss.couples_classes else _jointly
    result = balance(split, z, images, [*moving.values()], totals)
    if result is None:
        return 0 * z, [0 * y for y in ys]
    moved = dict(zip(moving, result[1], strict=True))
    return result[0], [moved.get(k, y) for k, y in enumerate(ys)]


def _data_alone(split: Split, z: Array, images: Array) -> Array:
    problem = split.problem
    if not (problem.loss.is_square and len(images) == 1 and not problem.bias):
        return problem.feasible(z, images)
    # The common case needs no search, as its slopes have no limits.
    z, along = z * (problem.weights > 0), problem.weights * images[0]
    share = safe_divide(np.sum(images[0].conj() * z), dot(along, images[0]))
    return as_array(z - along * (share if split.is_complex else share.real))


def _jointly(
    split: Split, z: Array, images: Array, multipliers: list[_Multiplier], totals: Array
) -> tuple[Array, list[Array]] | None:
    """The multipliers join the data as further slopes, in a unit that gives them a like size."""
    problem = split.problem
    unit = float(np.sqrt(dot(images, images) / len(images))) or 1.0
    units = [1, 1j][: 1 + np.iscomplexobj(z)]
    free_columns = [one * column for one in units for column in problem.bias.basis]
    blocks = [(-z, problem.slope_limits, problem.weights, [*images, *free_columns])]
    for y, limits, columns in multipliers:
        scaled = [*(unit * columns), *[0 * y] * len(free_columns)]
        blocks.append((y / unit, limits, problem.weights.mean(), scaled))
    masks = [_spread(lowest < highest, y) for y, (lowest, highest), *_ in blocks]

    def rows(block: Any, free: Array) -> Array:
        y, limits, weights, arrays = block
        bounds = [_spread(x, y)[free] for x in (*limits, weights)]
        return np.stack([*bounds, *(_as_real(x, y)[free] for x in (y, *arrays))])

    table, free = np.concatenate([*map(rows, blocks, masks)], axis=1), np.concatenate(masks)
    lowest, highest, weights, y = table[:4]
    totals = to_device_of(np.pad(totals, (0, len(free_columns))), z)
    s = balanced_in_box(y * safe_divide(1, weights), (lowest, highest), weights, table[4:], totals)
    if not s.any():
        return None
    joined = np.zeros_like(free, float)
    joined[free] = weights * s
    pieces = np.split(joined, np.cumsum([len(mask) for mask in masks])[:-1])
    y, *ys = (_from_real(piece, block[0]) for piece, block in zip(pieces, blocks, strict=True))
    return -y, [unit * y for y in ys]


def _spread(value: Any, like: Array) -> Array:
    """A number for each real number in `like`."""
    shape = (1 + np.iscomplexobj(like), *like.shape)
    return to_device_of(np.broadcast_to(value, shape), like).ravel()


def _as_real(x: Array, like: Array) -> Array:
    return np.stack([x.real, x.imag]).ravel() if np.iscomplexobj(like) else x.real.ravel()


def _from_real(x: Array, like: Array) -> Array:
    first, *second = x.reshape(-1, *like.shape)
    return as_array(first + 1j * second[0] if second else first)


def _of_classes(
    split: Split, z: Array, images: Array, multipliers: list[_Multiplier], totals: Array
) -> tuple[Array, list[Array]] | None:
    """The z of coupled classes sum to 0. So first the multipliers must balance over all classes,
    or within each if the bias can stand in for a null vector. Then z takes up the rest."""
    problem, count, classes = split.problem, len(split.problem.bias), len(z)
    free = np.concatenate([images, problem.bias.basis])
    totals, none = to_device_of(totals, z), np.zeros((classes, 0), like=z)

    def joined(arrays: list[Array], empty: Array = none) -> Array:
        return np.concatenate([empty, *(x.reshape(len(empty), -1) for x in arrays)], axis=1)

    q = joined([m.y for m in multipliers])
    lowest, highest = (joined([_spread(m.limits[i], m.y) for m in multipliers]) for i in (0, 1))
    vectors = joined([m.columns for m in multipliers], np.zeros((len(images), 0), like=z))
    for groups in (to_device_of(x, z) for x in (np.ones((1, classes)), np.eye(classes))):
        columns = groups[:, None, :, None] * vectors[:, None]
        columns = columns.reshape(len(groups) * len(vectors), *q.shape)
        fixed = (groups @ totals).ravel()
        held = balanced_in_box(q, (lowest, highest), np.ones(()), columns, fixed) if q.size else q
        sums = np.concatenate([held @ vectors.T + totals, np.zeros((classes, count), like=z)], 1)
        s = -z * safe_divide(1, problem.weights)
        s = balanced_on_simplex(s, problem.y, problem.weights, free, -sums)
        if s.any():
            pieces = np.split(held, np.cumsum([m.y.size // classes for m in multipliers]), axis=1)
            ys = [piece.reshape(m.y.shape) for piece, m in zip(pieces, multipliers, strict=False)]
            return -problem.weights * s, ys
    return None
