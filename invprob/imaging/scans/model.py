"""The model of a scan with nothing left to choose, and its solution for any run of slices."""

import gc
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, Shape, trailing
from invprob.compute.device import as_array, to_device_of
from invprob.convex.method import ConvexSolution
from invprob.core import limits
from invprob.core.choice import Choice
from invprob.core.solution import for_the_user, joined
from invprob.core.space import ArraySpace
from invprob.functions.penalties import Quadratic, TotalVariation
from invprob.imaging.scans.choice import share_within_slices
from invprob.imaging.scans.faults import find_faults, no_faults
from invprob.imaging.scans.offsets import Slice, without_faults
from invprob.imaging.scans.sample import Sample
from invprob.imaging.scans.scanner import require_room
from invprob.imaging.scans.sinograms import filled
from invprob.imaging.tiles import Tile, tiling
from invprob.inference.posterior import posterior_about
from invprob.operators.differences import Gradient
from invprob.operators.radon import Radon
from invprob.operators.radon_geometry import Geometry
from invprob.operators.radon_stack import RadonStack
from invprob.solvers.minimize import minimize

PENALTIES: dict[str, Any] = {
    "tv": lambda _: TotalVariation(),
    "gradient": lambda shape: Quadratic(Gradient(shape)),
    "identity": lambda _: Quadratic(),
}
_REACH = 1.2  # pixels along the axis, beyond which the end of a slab no longer shows
_SLAB_ARRAYS = 100  # of a slab's size, mostly for the certificate in double precision
_LARGE_SLAB = 2**20  # values, beside whose solve a garbage collection takes no time


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction(ConvexSolution):
    """A solution that also says what was found out about the scanner."""

    axis: Any
    """The detector index of the rotation axis: one number, or one for each slice."""
    offsets: Array = field(repr=False)
    """What was subtracted from each detector, as [detector] or [slice, detector]."""
    ignored: Array = field(repr=False)
    """Which data were left out: zingers, erratic detectors, and those that were not given."""


@dataclass(frozen=True, eq=False)
class ScanModel:
    """The checked arguments of `reconstruct`. Only `lam` may still be a rule."""

    scan: Geometry
    """That of a typical slice, without the margin."""
    axis: Any
    margin: int
    clean: bool
    penalty: str
    slice_spacing: float
    lam: Any
    choice: Choice | None
    terms: dict[str, Any]
    """`bounds`, `weights`, `noise`, `loss` and `tol`."""
    is_slab: bool = False
    """Whether its slices have been cut out as one slab, and so are not cut again."""

    @property
    def settings(self) -> dict[str, Any]:
        own = ("axis", "margin", "clean", "penalty", "slice_spacing", "lam")
        geometry = ("shape", "pixel_size", "detector_size", "fan")
        return (
            {"angles_deg": np.rad2deg(self.scan.angles)}
            | {name: getattr(self, name) for name in own}
            | {name: getattr(self.scan, name) for name in geometry}
            | self.terms
        )

    @property
    def grid(self) -> Shape:
        return tuple(n + 2 * self.margin for n in self.scan.shape)

    @property
    def overlap(self) -> int:
        return max(math.ceil(_REACH / self.slice_spacing), 2) * (self.slice_spacing < math.inf)

    def slabs(self, depth: int) -> list[Tile]:
        """The runs of slices that are solved for at a time."""
        size = max(math.prod(self.grid), len(self.scan.angles) * self.scan.detectors)
        limit = depth * size if self.is_slab else limits.SLAB_VOXELS
        return tiling((depth, size, 1), (self.overlap, None, None), limit)

    def working_arrays(self, depth: int) -> int:
        """How many arrays of a slice's size the solver holds."""
        if not self.overlap:
            return 7 if self.penalty != "tv" and not self.terms["bounds"] else 20
        return _SLAB_ARRAYS * max(len(range(depth)[t.window[0]]) for t in self.slabs(depth))

    def of_slab(self, rows: slice) -> "ScanModel":
        own = {"axis": self.axis, "lam": self.lam}
        own = {name: x[rows] for name, x in own.items() if np.ndim(x)}
        return replace(self, **own, is_slab=True)

    def solve_one(self, sample: Sample, **options: Any) -> Reconstruction:
        """The middle slice of the sample alone, as a stack of one."""
        middle = len(sample.places) // 2
        place = int(sample.places[middle])
        return self.of_slab(slice(place, place + 1)).solve(sample.raw[[middle]], **options)

    def scanner(self, axis: float) -> Radon:
        return Radon.of(replace(self.scan, shape=self.grid, axis=axis))

    def prepared(self, g: Array, unseen: Array, A: Radon, like: Any) -> Slice:
        faults = find_faults(g, A.geometry.angles, A.geometry) if self.clean else no_faults(g)
        return without_faults(g, unseen, faults, A, self.terms["weights"], like)

    def solve(
        self,
        g: Array,
        like: Any = None,
        ready: dict[int, Slice] | None = None,
        x0: Any = None,
        std: bool = False,
        **options: Any,
    ) -> Reconstruction:
        """For checked sinograms g, on the device of `like`. Some slices may be `ready`."""
        batch, ready = g.shape[:-2], ready or {}
        require_room(like, g, self.grid, 4, self.working_arrays(batch[-1] if batch else 1))
        unseen, stack = (x.reshape(-1, *g.shape[-2:]) for x in (np.isnan(g), filled(g)))
        axes, scanner = np.broadcast_to(self.axis, batch).ravel(), lru_cache(1)(self.scanner)
        if x0 is not None:
            x0 = ArraySpace(self.scan.shape).element(getattr(x0, "f", x0), "x0")
            x0 = np.broadcast_to(x0, batch + self.scan.shape).reshape(-1, *self.scan.shape)

        slabs = list(self._slabs(batch))
        lams = np.broadcast_to(self.lam, batch).ravel().tolist() if np.ndim(self.lam) else None
        if not isinstance(self.lam, float):
            # A rule is applied to the heaviest slab, and the others take its λ.
            slabs.sort(key=lambda slab: -abs(stack[slab[1]]).sum())
        arrays: dict[str, Array] = {}
        parts: list[ConvexSolution] = []
        for solved, kept in slabs:
            ready = {k: part for k, part in ready.items() if k >= solved.start}
            for k in set(solved) - set(ready):
                ready[k] = self.prepared(stack[k], unseen[k], scanner(axes[k]), like)
            lam = lams[kept.start] if lams else parts[0].lam if parts else self.lam
            start = None if x0 is None else x0[solved.start : solved.stop]
            if len(solved) * max(stack[0].size, math.prod(self.scan.shape)) > _LARGE_SLAB:
                gc.collect()  # earlier problems hold reference cycles, and with them their arrays
            part, found = self._solve_slab([ready[k] for k in solved], lam, start, std, options)
            for name, x in found.items():
                if name not in arrays:
                    arrays[name] = np.empty_like(x, shape=(len(stack), *x.shape[1:]))
                inner = x[kept.start - solved.start : kept.stop - solved.start]
                arrays[name][kept.start : kept.stop] = inner
            dropped: dict[str, Any] = dict.fromkeys(found.keys() & vars(part))
            parts.append(replace(part, **dropped, memories=()))

        whole = joined(
            parts,
            penalty_gap=sum(part.penalty_gap for part in parts),
            choice=self.choice or parts[0].choice,
            lam=float(np.median([part.lam for part in parts])),
            member_lams=self.lam if lams else None,
            penalty=self.penalty,
            settings=self.settings | ({} if lams else {"lam": parts[0].lam}),
            bias=np.zeros(batch, g.dtype)[()],
        )
        arrays = {name: x.reshape(batch + x.shape[1:]) for name, x in arrays.items()}
        fields: dict[str, Any] = vars(whole) | arrays
        return for_the_user(Reconstruction(**fields, axis=self.axis))

    def _slabs(self, batch: Shape) -> Iterator[tuple[range, range]]:
        """The flat indices of the slices that are solved for together, and of those kept."""
        depth = batch[-1] if self.overlap else 1
        tiles = self.slabs(depth)
        for first in range(0, math.prod(batch), depth):
            flat = range(first, first + depth)
            yield from ((flat[tile.window[0]], flat[tile.core[0]]) for tile in tiles)

    def _solve_slab(
        self, slices: list[Slice], lam: Any, x0: Array | None, std: bool, options: dict[str, Any]
    ) -> tuple[ConvexSolution, dict[str, Array]]:
        """The solution, and its arrays with the slice as their first axis."""
        scanners, *fields = zip(*slices, strict=True)
        data, ignored, offsets, start = map(np.stack, fields)
        window = trailing(slice(self.margin, self.margin + n) for n in self.scan.shape)
        if x0 is not None:
            start[window] = to_device_of(x0, start)
        # A slice that lacks all data keeps those that were interpolated from its neighbours.
        counted = ~ignored | ignored.all(axis=(1, 2), keepdims=True)
        terms, tol = self._terms_on_grid(), self.terms["tol"]
        index: Any = 0
        A: Any = scanners[0]
        share = 1.0
        if len(slices) > 1:
            index, A, share = ..., RadonStack(scanners), share_within_slices(self.slice_spacing)
            terms["penalty"] = TotalVariation(spacing=(self.slice_spacing, 1, 1))
        if not counted.all():
            terms["weights"] = counted[index] * (
                1 if terms["weights"] is None else terms["weights"]
            )
        g, lam = to_device_of(data[index], start), lam * share if isinstance(lam, float) else lam
        part = minimize(A, g, lam, x0=start[index], tol=tol, **terms, **options)
        if std:
            part = replace(part, std=posterior_about(part, A, g, **terms).std)

        arrays = {"offsets": offsets.astype(data.dtype), "ignored": ignored}
        for name in "values", "dual", "data_gaps":
            arrays[name] = as_array(getattr(part, name)).reshape(data.shape)
        for name in ["f"] + ["std"] * std:
            arrays[name] = as_array(getattr(part, name)).reshape(start.shape)[window]
        return replace(part, lam=part.lam / share), arrays

    def _terms_on_grid(self) -> dict[str, Any]:
        terms = {name: x for name, x in self.terms.items() if name != "tol"}
        terms["bounds"] = terms["bounds"] and [
            np.pad(np.broadcast_to(limit, self.scan.shape), self.margin, "edge")
            if np.ndim(limit)
            else limit
            for limit in terms["bounds"]
        ]
        return terms | {"penalty": PENALTIES[self.penalty](self.grid)}
