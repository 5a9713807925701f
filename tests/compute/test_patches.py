import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data

from invprob.compute import patch_arrays, patches, threads
from invprob.compute.patches import filter_patches, match_patches

SHAPES = [(1, 3), (21, 30), (75, 70), (3, 17, 18), (3, 2, 20, 19)]
PICTURE = data.camera()[100:200, 200:290] / 255


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("step", [3, 4])
@pytest.mark.parametrize("routines", [None, patch_arrays], ids=["loops", "arrays"])
def test_the_matches_are_the_nearest_patches(step, routines, monkeypatch):
    if routines:
        monkeypatch.setattr(patches, "_routines", lambda _: routines)
    g = noise((2, 80, 92))
    matches, windows = match_patches(g, step=step, radius=7), sliding_window_view(g, (8, 8), (1, 2))
    last = np.subtract(matches.chosen.shape[:3], 1)
    for reference in (0, 0, 0), (1, 16, 17), tuple(last):
        corner = np.multiply(reference, (1, step, step))
        places = corner + matches.offsets
        inside = ((places >= 0) & (places < windows.shape[:3])).all(axis=1)
        distances = np.full(len(places), np.inf)
        distances[inside] = ((windows[*places[inside].T] - windows[*corner]) ** 2).sum(axis=(1, 2))
        found = distances[matches.chosen[reference]]
        np.testing.assert_allclose(found, np.sort(distances)[:16], rtol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [8, 32])
def test_the_filter_agrees_with_its_plain_twin(shape, size, monkeypatch):
    g, spectrum = noise(shape), np.linspace(0.3, 0.7, 64).reshape(1, 8, 8)
    matches = match_patches(g, size, shift=1)
    stages = [{"basis": "haar"}, {"pilot": g / 2}, {"pilot": g / 2, "regression": 0.7}]
    compiled = [filter_patches(g, spectrum, matches, **stage) for stage in stages]
    monkeypatch.setattr(patches, "_routines", lambda _: patch_arrays)
    for stage, found in zip(stages, compiled, strict=True):
        # Rounding may carry a coefficient across the hard threshold.
        tolerance = 1e-5 if "pilot" in stage else 1e-3
        assert np.std(filter_patches(g, spectrum, matches, **stage) - found) < tolerance


@pytest.mark.parametrize("shape", SHAPES)
def test_without_noise_nothing_changes(shape):
    g = noise(shape)
    matches = match_patches(g, 32, shift=2)
    for stage in {}, {"pilot": g, "regression": 1.0}:
        np.testing.assert_allclose(filter_patches(g, 0.0, matches, **stage), g, atol=1e-5)


def test_the_regression_is_stable_under_faint_noise():
    ramp = np.add.outer(np.arange(40.0), np.arange(40.0)) ** 2
    g = ramp + 0.01 * noise(ramp.shape)
    found = filter_patches(g, 0.01, match_patches(g, 32), ramp, regression=1.0)
    assert np.std(found - ramp) < 0.011


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    g, results = np.tile(PICTURE, (3, 1)) + 0.1 * noise((300, 90)), []
    for count in 1, 3:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append(filter_patches(g, 0.1, match_patches(g)))
    np.testing.assert_array_equal(*results)


def test_a_dim_channel_is_filtered_as_well_as_alone():
    gains = np.array([1, 1e-3, 1])[:, None, None, None]
    g = gains * (PICTURE + 0.1 * noise((3, 1, *PICTURE.shape)))
    matches = match_patches(g)
    together = filter_patches(g, 0.1 * gains.ravel(), matches)[1, 0] / 1e-3
    alone = filter_patches(g[1, 0], 1e-4, matches) / 1e-3
    assert np.std(together - PICTURE) < 1.02 * np.std(alone - PICTURE)
