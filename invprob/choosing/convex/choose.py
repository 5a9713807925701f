"""Which rule chooses λ for a problem of `minimize`."""

from itertools import compress
from typing import Any, cast

from invprob.choosing.auto import Auto
from invprob.choosing.choose import choose
from invprob.choosing.convex.bounded import towards_unbounded
from invprob.choosing.convex.default import default_rule
from invprob.choosing.convex.trials import Path, voters
from invprob.choosing.convex.validation import validate
from invprob.choosing.convex.walk import walk
from invprob.choosing.rule import Rule
from invprob.choosing.search import NAMED, as_rule
from invprob.compute.arrays import Array
from invprob.convex.least_squares import is_least_squares, quadratic_twin
from invprob.convex.method import Start
from invprob.convex.planner import METHODS
from invprob.convex.problem import ConvexProblem
from invprob.convex.refusals import require_solvable
from invprob.core.choice import Choice
from invprob.core.options import require_number, require_option
from invprob.core.space import ArraySpace


def choose_lam(problem: ConvexProblem, rule: Any, noise: float | None, **options: Any) -> Choice:
    """The choice that `minimize` makes, without its warnings, and if possible without its solve."""
    if suits_tikhonov(problem, rule, options.get("method", "auto")):
        return choose(quadratic_twin(problem), rule, noise)
    require_solvable(problem)
    if chosen := by_trials(problem, rule, noise):
        return chosen[0]
    return cast(Choice, validate(problem, **options).choice)


def suits_tikhonov(problem: ConvexProblem, lam: Any, method: str) -> bool:
    is_validation = isinstance(lam, str) and lam == "validation"
    return is_least_squares(problem) and method not in METHODS and not is_validation


def by_trials(
    problem: ConvexProblem, given: str | Rule, noise: float | None, mask: Array | None = None
) -> tuple[Choice, Start | None] | None:
    """The choice, with a start for the final solve. None if validation is to choose.

    A flat boolean `mask` marks the members of a batch that the choice is for.
    """
    if not isinstance(given, Rule):
        require_option(given, [*NAMED, "validation"], "lam")
    is_default = isinstance(given, Auto) or given == "auto"
    is_learning = problem.loss.classifies or problem.A.samples
    is_array = isinstance(problem.domain, ArraySpace)
    if given == "validation" or (is_default and (is_learning or not is_array)):
        if noise is not None:
            raise ValueError("Validation makes no use of noise. Leave it out, or pass lam.")
        return None
    rule = as_rule(given, "lam", for_prediction=False)
    if problem.loss.classifies or not is_array:
        raise ValueError(
            f'lam="{rule.name}" needs measured values and an array as the unknown. '
            'Use "validation".'
        )
    if noise is not None and not problem.loss.is_square:
        raise ValueError(
            f"noise describes Gaussian noise and needs the loss Square(), not {problem.loss}. "
            'Use lam="auto" without noise.'
        )
    noise = None if noise is None else require_number(noise, "noise")
    members = problem.members if mask is None else list(compress(problem.members, mask))
    paths = [Path(member) for member in voters(members)]
    if (chooser := default_rule(paths, noise) if is_default else rule) is None:
        return None
    choice = walk(paths, chooser, noise)
    if is_default:
        choice = towards_unbounded(choice, voters(members), noise)
    return choice, None if problem.batch_shape else paths[0].start(choice.lam)
