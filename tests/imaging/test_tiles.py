"""Large and lazy images, against the same image restored whole."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import invprob as ip
from invprob.imaging import tiles


def psnr(f, truth):
    return -10 * np.log10(np.mean((f - truth) ** 2))


@pytest.fixture
def small_tiles(monkeypatch):
    return lambda: monkeypatch.setattr(tiles, "TILE_VALUES", 50_000)


def photograph(psf, colour=False):
    truth = (data.astronaut()[:220, 100:380] if colour else data.camera()[60:400, 100:420]) / 255
    image = ndimage.convolve(truth, psf.reshape(psf.shape + (1,) * colour))
    return truth, (image + np.random.default_rng(0).normal(0, 0.02, truth.shape)).astype("f4")


@pytest.mark.parametrize("limit", [500, 5000, 50_000])
def test_tiles_cover_each_value_once(limit):
    shape, overlaps = (7, 150, 3, 110), (0, 5, None, 2)
    counts = np.zeros(shape, int)
    numbers = np.arange(counts.size).reshape(shape)
    for tile in tiles.tiling(shape, overlaps, limit):
        counts[tile.core] += 1
        assert np.array_equal(numbers[tile.window][tile.inner], numbers[tile.core])
        assert numbers[tile.window].size <= max(limit, 25 * 3 * 10)
        assert tile.window[1].start == max(tile.core[1].start - 5, 0)
    assert np.all(counts == 1)


def test_the_sample_holds_some_of_a_mostly_empty_image():
    image = np.random.default_rng(0).normal(0, 0.01, (600, 600))
    image[400:, 100:250] += data.camera()[100:300, 200:350]
    window = tiles.sample_window(image.__getitem__, image.shape, (0, 0), 20_000)
    assert image[window].std() > 10


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("penalty", ["gradient", "auto"])
def test_a_dask_array_is_deblurred_lazily_and_without_a_seam(small_tiles, penalty, colour):
    psf = ip.psfs.disc(3)
    truth, image = photograph(psf, colour)
    whole = ip.deblur(image, psf, penalty=penalty)
    small_tiles()
    solution = ip.deblur(da.from_array(image, 100), psf, penalty=penalty)
    assert isinstance(solution.f, da.Array) and solution.f.npartitions >= 4
    assert (solution.penalty, solution.gap, solution.f.dtype) == (whole.penalty, None, np.float32)
    f = solution.f.compute(scheduler="synchronous")
    assert psnr(f, truth) > psnr(whole.f, truth) - 0.1
    cut = solution.f.chunks[0][0]
    seam = np.s_[cut - 2 : cut + 2, 10:-10]
    assert psnr(f[seam], truth[seam]) > psnr(whole.f[seam], truth[seam]) - 0.4


def test_maps_are_cut_with_the_image(small_tiles):
    rng, psf = np.random.default_rng(0), ip.psfs.gaussian(1.0)
    stack = ndimage.gaussian_filter(rng.normal(size=(6, 240, 250)), (0, 2, 2))
    stack[2, :, :200] = np.nan
    maps = {
        "lam": np.geomspace(0.01, 0.1, 6),
        "mask": rng.random((240, 250)) < 0.02,
        "background": np.linspace(0, 1, 250) * np.ones((240, 1)),
        "tol": 1e-6,
    }
    whole = ip.deblur(stack, psf, **maps).f
    small_tiles()
    maps["mask"] = da.from_array(maps["mask"], 64)
    f = ip.deblur(da.from_array(stack, (1, 240, 250)), psf, **maps).f.compute(scheduler="sync")
    is_observed = ~np.isnan(stack)
    is_observed[..., 199:204] = False
    assert abs(f - whole)[..., 5:-5, 5:-5][is_observed[..., 5:-5, 5:-5]].max() < 0.002
    assert np.isnan(f[2, :, :100]).all()


def test_a_long_series_gets_one_model(small_tiles):
    psf = ip.psfs.gaussian(1.0)
    image = photograph(psf)[1][:320].reshape(10, 32, 320)[:, :, ::2]
    stack = np.tile(image, (3, 1, 1)) * np.repeat([1, 1, 1.1], 10)[:, None, None].astype("f4")
    small_tiles()
    f = ip.deblur(da.from_array(stack, 7), psf, penalty="gradient").f.compute(scheduler="sync")
    np.testing.assert_allclose(f[20:], 1.1 * f[:10], atol=0.02)


@pytest.mark.parametrize("lazy", [False, True])
def test_denoising_in_tiles(small_tiles, lazy):
    truth, image = photograph(np.ones((1, 1)), colour=True)
    whole = ip.denoise(image).f
    small_tiles()
    solution = ip.denoise(da.from_array(image, 100) if lazy else image)
    assert "tiles" in solution.message and isinstance(solution.f, da.Array) == lazy
    assert psnr(np.asarray(solution.f), truth) > psnr(whole, truth) - 0.1


def test_a_certified_solve_is_never_cut(small_tiles):
    small_tiles()
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 300)), 3)
    image = field + np.random.default_rng(1).normal(0, 0.005, field.shape)
    for options in {"penalty": "gradient"}, {"lam": 0.1}, {}:
        assert ip.deblur(image, ip.psfs.gaussian(1.0), **options).gap is not None
