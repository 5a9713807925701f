"""What `minimize` multiplies by λ. Penalties can be added, and multiplied by positive numbers."""

from invprob.functions.denoiser import Denoiser
from invprob.functions.norms import L1, GroupL1, TotalVariation
from invprob.functions.patches import Patches
from invprob.functions.penalty import Penalty, as_penalty
from invprob.functions.quadratic import Quadratic

__all__ = [
    "L1",
    "Denoiser",
    "GroupL1",
    "Patches",
    "Penalty",
    "Quadratic",
    "TotalVariation",
    "as_penalty",
]
