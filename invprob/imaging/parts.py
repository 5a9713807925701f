"""One solution from those of frames or slices that were solved for apart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from invprob.core.solution import AnySolution


def joined(parts: Sequence[AnySolution], **fields: Any) -> AnySolution:
    """The part that fared worst, with the sums of all and with these fields."""
    gaps = [part.gap for part in parts if part.gap is not None]
    return replace(
        max(parts, key=lambda part: (not part.converged, part.iterations)),
        objective=sum(part.objective for part in parts),
        gap=sum(gaps) if len(gaps) == len(parts) else None,
        **fields,
    )
