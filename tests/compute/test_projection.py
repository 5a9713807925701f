import numpy as np
import pytest

from invprob.compute import projection, tv_prox

PRECISIONS = [(np.float32, 1e-5), (np.float64, 1e-12)]


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@pytest.mark.parametrize(("length", "width"), [(1, 1), (70, 129), (200, 33)])
def test_compiled_shifted_sums_match_the_plain_ones(monkeypatch, dtype, error, length, width):
    monkeypatch.setattr(projection, "COMPILED_WORK", 0)
    rng = np.random.default_rng(0)
    rows, weights = rng.random((37, length), dtype), rng.random((9, 37), dtype)
    shifts = rng.integers(-width - 70, length + 70, weights.shape, np.int32)
    sums = projection.shifted_sums(rows, shifts, weights, width)
    assert sums.dtype == dtype
    plain = projection.plain_shifted_sums(rows, shifts, weights, width)
    np.testing.assert_allclose(sums, plain, error)


@pytest.mark.parametrize(("shape", "count"), [((1, 1), 1), ((19, 40), 4), ((40, 7), 2)])
def test_compiled_masses_match_the_plain_ones(monkeypatch, shape, count):
    monkeypatch.setattr(projection, "COMPILED_WORK", 0)
    rng = np.random.default_rng(0)
    slopes = np.append(rng.uniform(-2, 2, 88), [-2, 2])
    points = np.array([-30.2, 70, 0]), np.array([5.5, 90, -60])
    pencils = projection.Pencils(*points, np.array([0, 30, 31, 90]), slopes)
    images, values = rng.random((count, *shape)), rng.normal(size=(count, 90))
    plain = [projection.plain_left_masses(image, pencils) for image in images]
    np.testing.assert_allclose(projection.left_masses(images, pencils), plain, atol=1e-10)
    for power in 1, 2:
        spread = projection.spread_left(values, pencils, shape, power)
        plain = [projection.plain_spread_left(x, pencils, shape, power) for x in values]
        np.testing.assert_allclose(spread, plain, atol=1e-10)


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (110, 41), (1, 4, 1), (4, 110, 19)])
def test_compiled_tv_prox_matches_the_plain_one_across_bands(monkeypatch, dtype, error, shape):
    monkeypatch.setattr(tv_prox, "COMPILED_SIZE", 0)
    monkeypatch.setattr(tv_prox, "_BAND", (500, 500))
    v = np.random.default_rng(0).random(shape, dtype)
    _, field = tv_prox.plain_tv_prox(v, np.zeros((v.ndim, *shape), dtype), 0.3, (0.2, 0.6), 2)
    arguments = v, field, 0.3, (0.2, 0.6), 4, 0.7
    pairs = zip(tv_prox.tv_prox(*arguments), tv_prox.plain_tv_prox(*arguments), strict=True)
    for compiled, plain in pairs:
        assert compiled.dtype == plain.dtype == dtype
        np.testing.assert_allclose(compiled, plain, atol=error)
