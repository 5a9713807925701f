"""Choosing λ for a problem: which model is built, and the rule that is run on it."""

import warnings
from functools import partial

import numpy as np

from invprob.choosing.auto import Auto
from invprob.choosing.classical import KFold, LeaveOneOut
from invprob.choosing.filters import iterated_tikhonov, truncation
from invprob.choosing.folds import random_folds
from invprob.choosing.model import Refinement
from invprob.choosing.models.completed import completed
from invprob.choosing.models.diagonal import diagonalised
from invprob.choosing.models.factored import factored, most_probed
from invprob.choosing.models.lanczos import bidiagonalised
from invprob.choosing.models.periodogram import aliased
from invprob.choosing.models.stationary import convolutional
from invprob.choosing.models.subspace import projected
from invprob.choosing.rule import Rule
from invprob.choosing.search import as_rule, search
from invprob.choosing.sweep import Filter, Setting, tikhonov_filter
from invprob.compute.arrays import Array, require_moderate, safe_divide
from invprob.compute.device import to_device_of, to_host
from invprob.core.choice import Choice, ChoiceWarning
from invprob.core.limits import CHOLESKY_SIDE
from invprob.core.options import outside, require_number
from invprob.linear.certificate import residuals
from invprob.linear.grids.stationarity import proves_stationary
from invprob.quadratic.constrained import without_constraints
from invprob.quadratic.path import candidates
from invprob.quadratic.problem import Problem


def choose(
    problem: Problem,
    rule: str | Rule = "auto",
    noise: float | None = None,
    family: Filter = tikhonov_filter,
    name: str = "lam",
) -> Choice:
    """The λ that a rule picks, without a warning. `name` is the argument that gave the rule."""
    rule = as_rule(rule, name, problem.normal.A.samples)
    noise = None if noise is None else require_number(noise, "noise")
    # Rules take fourth powers of the data.
    require_moderate(np.sqrt(problem.squared_data), "g, for a rule to choose λ,", 70)
    # The default rule knows most about convolutions, and its λ need not be exact.
    A = problem.arguments.get("A")
    if isinstance(rule, Auto) and A is not None and (near := A.approximation()):
        problem = problem.changed(A=near)
    if problem.normal.check():
        _ = problem.rhs  # which refuses a wrong adjoint before any work rests on it
    unit = problem.normal.unit_weight
    problem = _without_copies(without_constraints(problem))
    setting = Setting(family, noise, unit, partial(_k_fold, problem, {}))
    return search(_refinement(problem, rule, family), rule, setting)


def warn_if_in_doubt(choice: Choice) -> None:
    if choice.doubt:
        warnings.warn(
            f'The data do not decide λ by the rule "{choice.rule}": {choice.doubt}. '
            f"λ = {choice.lam:.3g} was used. Look at sol.plot(), and pass noise or lam if you can.",
            ChoiceWarning,
            stacklevel=outside(),
        )


def _without_copies(problem: Problem) -> Problem:
    """The same problem, with the weight of copies of a datum moved to the first of them.

    Otherwise they predict one another. Equal rows whose data differ are true replicates.
    """
    if (keys := problem.normal.A.equal_rows()) is None:
        return problem
    weights = np.broadcast_to(to_host(problem.normal.weights), keys.shape)
    used = np.flatnonzero(weights)
    _, first, group = np.unique(keys[used], return_index=True, return_inverse=True)
    data = to_host(problem.g).reshape(-1, len(keys))[:, used] / np.sqrt(weights[used])
    differs = ~np.isclose(data, data[:, first[group]], 8 * problem.normal.eps, 0).all(axis=0)
    owners = np.where(np.bincount(group, differs)[group] > 0, used, used[first[group]])
    merged = np.bincount(owners, weights[used], len(keys))
    return problem.with_whitened_data(
        problem.g, to_device_of(safe_divide(merged, weights), problem.g)
    )


def _refinement(problem: Problem, rule: Rule, family: Filter) -> Refinement:
    """The first model that applies. Only rational filters are smooth enough for the rough ones."""
    if not problem.normal.has_array_data:
        if isinstance(rule, LeaveOneOut | KFold):
            raise ValueError(f'"{rule.name}" needs the data in one process. Use "gcv".')
        return projected(problem)
    if not isinstance(rule, LeaveOneOut):
        is_rational = getattr(family, "func", family) in (tikhonov_filter, iterated_tikhonov)
        return (
            (factored(problem) if isinstance(rule, Auto) and is_short(problem) else None)
            or diagonalised(problem, coarse=isinstance(rule, Auto) and family is tikhonov_filter)
            or (aliased(problem) if is_rational and isinstance(rule, Auto) else None)
            or (completed(problem, roughly=isinstance(rule, Auto)) if is_rational else None)
            or (convolutional(problem) if is_rational and isinstance(rule, Auto) else None)
            or factored(problem, forced=family is truncation)
            or (projected if is_rational and _has_preconditioner(problem) else bidiagonalised)(
                problem
            )
        )
    if exact := factored(problem, forced=True):
        return exact
    raise ValueError(
        f"Leave-one-out needs a dense decomposition, which stops at {CHOLESKY_SIDE} data and as "
        'many unknowns. Use "gcv", which approximates it, or "kfold".'
    )


def _has_preconditioner(problem: Problem) -> bool:
    """Bidiagonalisation can use none."""
    return not problem.normal.is_plain or proves_stationary(problem.normal)


def is_short(problem: Problem) -> bool:
    """Whether the default rule probes A for its matrix."""
    normal = problem.normal
    return normal.has_matrix_form and normal.domain.size <= most_probed(normal)


def _k_fold(problem: Problem, known: dict[str, float], lams: Array, folds: int) -> Array:
    """Σ w·(error when held out)² at each λ. `known` keeps the sums between calls."""
    new = np.array([lam for lam in lams if f"{lam:.9e}" not in known])
    observed = np.broadcast_to(to_host(problem.normal.weights > 0), problem.normal.codomain.shape)
    fold, totals = to_device_of(random_folds(observed, folds), problem.g), np.zeros(len(new))
    for k in range(folds if len(new) else 0):
        training = problem.with_whitened_data(problem.g, keep=fold != k)
        for i, f in enumerate(candidates(training, new[::-1], 1e-6)):
            state = residuals(training, new[-1 - i], f)
            errors = problem.g - problem.normal.whitened.apply(state.f)
            if problem.normal.columns is not None:
                offset = np.tensordot(state.bias, problem.normal.columns, 1)
                errors = errors - problem.normal.root * to_device_of(offset, errors)
            errors = errors * (fold == k)
            totals[-1 - i] += problem.normal.codomain.dot(errors, errors).sum()
    known.update((f"{lam:.9e}", total) for lam, total in zip(new, totals, strict=True))
    return np.array([known[f"{lam:.9e}"] for lam in lams])
