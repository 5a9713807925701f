import numpy as np
import pytest

from invprob.compute import patch_arrays, patches
from invprob.compute.patches import filter_patches, match_patches

SHAPES = [(1, 3), (21, 30), (75, 70), (3, 17, 18), (3, 2, 20, 19)]


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_loops_agree_with_their_plain_twins(shape, monkeypatch):
    g = noise(shape)
    matches = match_patches(g)
    compiled = [filter_patches(g, 0.5, matches, pilot) for pilot in (None, g / 2)]
    monkeypatch.setattr(patches, "_routines", lambda _: patch_arrays)
    assert np.mean(match_patches(g).chosen == matches.chosen) > 0.99 or g.size < 64
    for pilot, expected in zip((None, g / 2), compiled, strict=True):
        assert np.std(filter_patches(g, 0.5, matches, pilot) - expected) < 1e-3
