"""The rules for λ. Pass one, or its name, as `lam`."""

from invprob.selection.auto import Auto
from invprob.selection.classical import (
    GCV,
    UPRE,
    Discrepancy,
    Evidence,
    KFold,
    LCurve,
    LeaveOneOut,
    QuasiOptimality,
    RobustGCV,
    Whiteness,
)
from invprob.selection.rule import Rule
from invprob.selection.sweep import Sweep

__all__ = [
    "GCV",
    "UPRE",
    "Auto",
    "Discrepancy",
    "Evidence",
    "KFold",
    "LCurve",
    "LeaveOneOut",
    "QuasiOptimality",
    "RobustGCV",
    "Rule",
    "Sweep",
    "Whiteness",
]
