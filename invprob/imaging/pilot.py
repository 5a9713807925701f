"""The solution under the gradient penalty, from which other priors start and read the noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import as_array
from invprob.core.choice import Choice
from invprob.core.solution import Solution
from invprob.imaging import fixed_penalties
from invprob.imaging.frames import Batch, Index
from invprob.imaging.observation import Observation, Request


@dataclass(frozen=True, eq=False)
class Pilot:
    solution: Solution
    scenes: dict[Index, Array]
    """For each frame that was observed, f on the whole grid."""
    choices: dict[Index, Choice]
    """And how its λ was chosen, unless that was given."""


def gradient_solution(observation: Observation, request: Request) -> Solution:
    """The restorer for "gradient", which does not solve again what the choice of a prior has."""
    is_the_pilot = request.is_plain and request.bounds is None
    if is_the_pilot and observation.noise_model and not observation.frames.has_clipped:
        return observation.cached(pilot).solution
    return fixed_penalties.restore(observation, request)


def pilot(observation: Observation, lam: Any = "auto") -> Pilot:
    """Clipped pixels are left out, which saves the rounds of the one-sided loss."""
    scenes, choices = {}, {}

    def keep(batch: Batch, part: Solution) -> None:
        members = as_array(part.f).reshape(-1, *observation.margin.grid)
        lams = np.broadcast_to(part.member_lams, len(members))
        for index, scene, own in zip(batch.indices, members, lams, strict=True):
            scenes[index] = scene
            if part.choice:
                groups = part.group_choices or [part.choice]
                choices[index] = min(groups, key=lambda choice: abs(choice.lam - own))

    frames = observation.frames
    frames = frames.without_clipped().with_common_gaps() if frames.has_clipped else frames
    unclipped = replace(observation, frames=frames)
    return Pilot(fixed_penalties.restore(unclipped, Request(lam=lam), keep), scenes, choices)
