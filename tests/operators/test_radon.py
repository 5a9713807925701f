import numpy as np
import pytest
from skimage.transform import radon

import invprob as ip

ANGLES = np.append(np.random.default_rng(0).uniform(-400, 400, 20), np.arange(0, 360, 45))


@pytest.mark.parametrize("fan", [None, (300, 450), (45, 60)])
@pytest.mark.parametrize(("pixel", "cell"), [(0.5, 0.5), (0.2, 0.9), (0.6, 0.3)])
def test_a_spot_is_seen_where_the_geometry_says(fan, pixel, cell):
    shape, spot, width, axis = (int(44 / pixel), int(50 / pixel)), np.array([6, -4]), 4, 70.3
    y, x = (pixel * (np.arange(n) - (n - 1) / 2) for n in shape)
    f = np.exp(-((x - spot[0]) ** 2 + (y[::-1, None] - spot[1]) ** 2) / (2 * width**2))
    a = np.deg2rad(ANGLES)[:, None, None]
    across, along = np.dstack([np.cos(a), np.sin(a)]), np.dstack([-np.sin(a), np.cos(a)])
    landing = cell * (np.arange(150)[:, None] - axis) * across
    origin, heading = (-fan[0] * along, fan[1] * along + landing) if fan else (landing, along)
    heading, arm = heading / np.linalg.norm(heading, axis=-1, keepdims=True), spot - origin
    miss = arm[..., 0] * heading[..., 1] - arm[..., 1] * heading[..., 0]
    exact = np.sqrt(2 * np.pi) * width * np.exp(-(miss**2) / (2 * width**2))
    g = ip.Radon(shape, ANGLES, 150, axis, pixel, cell, fan) @ f
    assert np.linalg.norm(g - exact) < 0.012 * np.linalg.norm(exact)


def test_it_is_the_transpose_of_scikit_images_sinogram():
    f = np.zeros((65, 65))
    f[20:30, 35:50] = 1
    theirs = radon(f, ANGLES).T
    assert np.linalg.norm(ip.Radon(f.shape, ANGLES, 65) @ f - theirs) < 0.03 * np.linalg.norm(
        theirs
    )


@pytest.mark.parametrize("fan", [None, (80, 120)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 9), (90, 61)])
def test_the_adjoint_is_exact(fan, shape):
    A = ip.Radon(shape, ANGLES, 70, 41.6, 1.1, 1.7, fan)
    rng = np.random.default_rng(0)
    f, g = rng.random(shape), rng.random(A.codomain.shape)
    assert np.vdot(A @ f, g) == pytest.approx(np.vdot(f, A.H @ g), rel=1e-11)
    ip.check_operator(A)


@pytest.mark.parametrize("shape", [(40, 40), (31, 44)])
def test_fan_views_that_share_their_rays_match_each_view_alone(shape):
    angles = [10, 100, 190, -80, 45, 135, 225, 315, 70, 250, 370, 33]
    rng = np.random.default_rng(0)
    A, f = ip.Radon(shape, angles, 50, axis=20.3, fan=(60, 90)), rng.random(shape)
    alone = [ip.Radon(shape, [angle], 50, axis=20.3, fan=(60, 90)) for angle in angles]
    g = rng.random(A.codomain.shape)
    assert A @ f == pytest.approx(np.vstack([B @ f for B in alone]))
    assert A.H @ g == pytest.approx(sum(B.H @ view[None] for B, view in zip(alone, g, strict=True)))


@pytest.mark.parametrize("cell", [0.3, 1, 7, 1e6])
def test_the_default_detector_sees_all_the_mass(cell):
    f = np.random.default_rng(0).random((31, 20))
    g = ip.Radon(f.shape, ANGLES, pixel_size=2, detector_size=cell) @ f
    np.testing.assert_allclose(g.sum(axis=1) * cell, 4 * f.sum(), 2e-3)


@pytest.mark.parametrize("fan", [None, (900, 1000)])
def test_threaded_single_precision_batches_match_single_slices(fan):
    A = ip.Radon((200, 180), np.arange(120) * 3, fan=fan)
    f = np.random.default_rng(0).random((2, 1, 200, 180), np.float32)
    g = A @ f
    back = A.H @ g
    assert g.dtype == back.dtype == np.float32
    np.testing.assert_allclose(g[1, 0], A @ f[1, 0].astype(float), atol=1e-3)
    np.testing.assert_allclose(back[1, 0], A.H @ g[1, 0].astype(float), 1e-5)


@pytest.mark.parametrize("views", [15, 120])
def test_the_offers_make_tikhonov_quick(views):
    A = ip.Radon((96, 96), np.arange(views) * 180 / views, 96)
    g = A @ (np.hypot(*np.ogrid[-40:56, -48:48]) < 30)
    for L in None, ip.Gradient((96, 96)):
        solution = ip.tikhonov(A, g, 10.0, L=L, tol=1e-4)
        assert solution.converged
        assert solution.iterations < 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (4, 4, 4)}, "two axes"),
        ({"angles_deg": []}, "one per view"),
        ({"angles_deg": [0, np.nan]}, "NaN"),
        ({"detectors": 7.5}, "positive integer"),
        ({"axis": [1, 2]}, "one detector index"),
        ({"pixel_size": 0}, "pixel_size"),
        ({"fan": 100}, "source_to_axis"),
        ({"fan": (100, 50)}, "from the source"),
        ({"fan": (5, 50)}, "pass through"),
        ({"fan": (50, 60), "detector_size": 200}, "one unit"),
    ],
)
def test_a_geometry_that_cannot_be_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ip.Radon(**{"shape": (8, 8), "angles_deg": [0, 90]} | arguments)


def test_radians_are_named():
    with pytest.warns(UserWarning, match="radians"):
        ip.Radon((8, 8), np.linspace(0, 2 * np.pi, 30))
