"""The automatic λ for images and signals, against the best λ for a known truth."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data as pictures

import invprob as ip
from benchmarks.penalties import loss_in_db
from benchmarks.scenes import decay, psnr
from invprob import rules

TV = ip.penalties.TotalVariation()
TRUTH = (pictures.coins()[20:116, 20:116] / 255).astype(np.float32)
BLUR = ip.Convolution(ip.psfs.gaussian(1.2), TRUTH.shape)


def noise(level, length=0, shape=TRUTH.shape):
    white = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), length)
    return (level * white / white.std()).astype(np.float32)


def shortfall(A, g, truth=TRUTH, **options):
    def restore(lam):
        return ip.minimize(A, g, lam, **{"penalty": TV} | options)

    return loss_in_db(restore, lambda f: psnr(f, truth))


@pytest.mark.parametrize(
    ("added", "options", "limit"),
    [
        (noise(0.02), {}, 0.3),
        (noise(0.02), {"noise": 0.02}, 0.3),
        (noise(0.02, 0.7), {}, 2.0),  # Cross-validation and whiteness alone lose 9 dB.
        (
            noise(0.02),
            {"penalty": ip.penalties.Quadratic(ip.Gradient(TRUTH.shape)), "bounds": (0, 1)},
            0.5,
        ),
    ],
    ids=["white", "known", "correlated", "bounded quadratic"],
)
def test_gaussian_noise(added, options, limit):
    assert shortfall(BLUR, BLUR @ TRUTH + added, **options) < limit


def test_counts():
    counts = np.random.default_rng(0).poisson(BLUR @ (200 * TRUTH)).astype(np.float32)
    assert shortfall(BLUR, counts, 200 * TRUTH, loss=ip.losses.Poisson(), bounds=(0, None)) < 0.6


def test_outliers():
    rng = np.random.default_rng(0)
    g = BLUR @ TRUTH + noise(0.01)
    g[rng.random(g.shape) < 0.15] = 1
    assert shortfall(BLUR, g, loss=ip.losses.Absolute()) < 0.8


def test_sinogram():
    truth = TRUTH[:64, :64] * (np.hypot(*np.mgrid[-32:32, -32:32]) < 30)
    A = ip.Radon(truth.shape, np.arange(0, 180, 6))
    g = A @ truth
    assert shortfall(A, g + noise(0.3, shape=g.shape), truth, bounds=(0, None)) < 0.5


@pytest.mark.parametrize("loss", [ip.losses.Square(), ip.losses.Huber(0.5)], ids=["gcv", "huber"])
def test_data_in_no_order(loss):
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((80, 40)), np.pad([3.0, -2.0, 1.5], (0, 37))
    g = X @ truth + 0.3 * rng.standard_normal(80)
    solution = ip.minimize(X, g, loss=loss, penalty=ip.penalties.L1())
    assert solution.choice.rule in ("predictive_risk", "validation")
    assert np.linalg.norm(solution.f - truth) < 0.8 * np.linalg.norm(
        np.linalg.lstsq(X, g)[0] - truth
    )


def test_discrepancy_leaves_the_noise_and_a_batch_shares_lam():
    g = BLUR @ np.stack([TRUTH, TRUTH.T]) + noise(0.02, shape=(2, *TRUTH.shape))
    solution = ip.minimize(BLUR, g, "discrepancy", penalty=TV, noise=0.02)
    assert np.std(solution.values - g) == pytest.approx(0.02, rel=0.02)
    assert solution.choice.lams[0] < solution.lam < solution.choice.lams[-1]


def test_the_noise_is_estimated_and_missing_data_are_ignored():
    g, weights = BLUR @ TRUTH + noise(0.02), np.ones(TRUTH.shape)
    g[30:40, 10:50], weights[30:40, 10:50] = np.nan, 0
    choice = ip.minimize(BLUR, g, penalty=TV, weights=7 * weights).choice
    assert choice.noise == pytest.approx(0.02 * np.sqrt(7), rel=0.1)


@pytest.mark.parametrize(
    "rule",
    [
        rules.GCV(),
        rules.RobustGCV(),
        rules.UPRE(),
        rules.Discrepancy(),
        rules.Whiteness(),
        rules.KFold(),
        rules.QuasiOptimality(),
        rules.LCurve(),
        rules.Auto(),
    ],
    ids=lambda rule: rule.name,
)
@pytest.mark.filterwarnings("ignore::invprob.ChoiceWarning")
def test_a_rule_gives_what_its_name_gives(rule):
    A, truth = ip.Convolution(ip.psfs.gaussian([2.0]), 100), np.repeat([0.0, 1.0, 0.3, 0.8], 25)
    g, options = A @ truth + noise(0.02, shape=100), {"penalty": TV, "noise": 0.02}
    name = "auto" if isinstance(rule, rules.Auto) else rule.name
    assert ip.minimize(A, g, rule, **options).lam == ip.minimize(A, g, name, **options).lam


def test_a_rule_of_ones_own_sees_the_sweep_of_tikhonov_where_no_bound_is_met():
    class Mallows(rules.Rule):
        def criterion(self, sweep):
            return sweep.residual + 3 * 0.02**2 * sweep.dof

    g, L = BLUR @ TRUTH + noise(0.02), ip.Gradient(TRUTH.shape)
    bounded = ip.minimize(BLUR, g, Mallows(), penalty=ip.penalties.Quadratic(L), bounds=(-9, 9))
    assert bounded.lam == pytest.approx(ip.tikhonov(BLUR, g, Mallows(), L=L).lam, rel=0.2)


def test_the_choice_moves_little_as_the_noise_gets_correlated():
    data = [BLUR @ TRUTH + noise(0.02, length) for length in np.arange(0.3, 0.71, 0.05)]
    lams = [ip.minimize(BLUR, g, penalty=TV).lam for g in data]
    assert abs(np.diff(np.log(lams))).max() < np.log(2.5)


def test_a_noise_level_above_the_data_is_doubted():
    with pytest.warns(ip.ChoiceWarning, match="no larger than the noise"):
        ip.minimize(ip.Identity(50), np.arange(50.0), "discrepancy", penalty=TV, noise=100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": "discrepancy"}, "needs the noise"),
        ({"lam": "gcv", "loss": ip.losses.Absolute()}, "needs the loss Square"),
        ({"noise": 1.0, "loss": ip.losses.Poisson()}, "needs the loss Square"),
        ({"lam": "evidence"}, "linear solver"),
        ({"lam": "loo"}, "linear solver"),
        ({"lam": "best"}, "Choose one of"),
    ],
)
def test_rules_that_do_not_apply(options, message):
    with pytest.raises(ValueError, match=message):
        ip.minimize(np.eye(9), np.arange(9.0), penalty=TV, **options)


@pytest.mark.usefixtures("data")
def test_nmr_decay():
    A, g, T2 = decay()
    f = ip.minimize(A, g, bounds=(0, None)).f
    assert np.exp(np.average(np.log(T2), weights=f)) == pytest.approx(12.777, rel=0.03)


@pytest.mark.slow
def test_microscopy_stack(data):
    import tifffile

    g, psf, truth = (
        tifffile.imread(data / "microscopy" / f"bars_{name}.tif").astype(np.float32)
        for name in ("data", "kernel", "actual")
    )
    f = ip.deblur(g, psf, bounds=(0, None), boundary="periodic").f
    assert np.corrcoef(f.ravel(), truth.ravel())[0, 1] > 0.65


def test_unfitted_stars_are_not_taken_for_coloured_noise():
    rng, psf = np.random.default_rng(0), ip.psfs.gaussian(1.5)
    stars = np.zeros((96, 96))
    stars[tuple(rng.integers(2, 94, (2, 20)))] = rng.uniform(200, 5000, 20)
    g = ip.Convolution(psf, stars.shape, "zero") @ stars + rng.normal(size=stars.shape)
    sol = ip.deblur(g, psf, penalty="gradient", bounds=(0, None))
    assert np.linalg.norm(sol.f - stars) < 0.6 * np.linalg.norm(g - stars)
    assert sol.choice.noise < 1.5


@pytest.mark.parametrize("penalty", ["gradient", pytest.param("tv", marks=pytest.mark.slow)])
def test_counted_stars_on_a_dark_sky_are_resolved(penalty):
    rng, psf, stars = np.random.default_rng(0), ip.psfs.gaussian(1.5), np.zeros((48, 48))
    stars[tuple(rng.integers(2, 46, (2, 6)))] = rng.uniform(200, 5000, 6)
    counts = rng.poisson((ip.Convolution(psf, stars.shape, "zero") @ stars).clip(0))
    sol = ip.deblur(counts, psf, penalty=penalty, loss=ip.losses.Poisson(), bounds=(0, None))
    assert np.linalg.norm(sol.f - stars) < 0.3 * np.linalg.norm(counts - stars)


def test_counts_with_correlated_noise():
    mean = BLUR @ (1000 * TRUTH)
    options = {"loss": ip.losses.Poisson(), "bounds": (0, None)}
    assert shortfall(BLUR, mean + mean**0.5 * noise(1, 0.7), 1000 * TRUTH, **options) < 2


@pytest.mark.slow
def test_spikes_that_leave_a_coloured_residual_are_still_fitted():
    rng, t = np.random.default_rng(1), np.arange(800)
    A, truth = np.exp(-((t[:, None] - t) ** 2) / 128), 1.0 * (rng.random(800) < 0.02)
    sol = ip.minimize(A, A @ truth + 1e-3 * rng.normal(size=800), bounds=(0, None))
    assert np.linalg.norm(sol.f - truth) < 0.5 * np.linalg.norm(truth)


@pytest.mark.slow
def test_the_fit_of_a_relaxation_map_does_not_depend_on_its_grid(data):
    g = np.loadtxt(data / "nmr" / "T1IRT2.dat", delimiter=",")[:, ::16].ravel()
    t1, t2, residuals = np.geomspace(1e-3, 3, 16), 1e-4 * np.arange(1, 1025, 8), []
    for side in 24, 36:
        T = np.geomspace(1e-4, 10, side)
        A = np.kron(1 - 2 * np.exp(-t1[:, None] / T), np.exp(-t2[:, None] / T))
        residuals.append(np.std(ip.minimize(A, g, bounds=(0, None)).values - g))
    assert residuals[0] == pytest.approx(residuals[1], rel=0.05)
    assert max(residuals) < 40


@pytest.mark.parametrize(("seed", "penalty"), [(0, ip.penalties.L1()), (2, TV)])
def test_a_dent_in_the_criterion_of_few_data_does_not_end_the_search(seed, penalty):
    rng = np.random.default_rng(seed)
    A, truth = rng.normal(size=(30, 20)), rng.random(20)
    g = A @ truth + 0.1 * rng.normal(size=30)
    error = np.linalg.norm(ip.minimize(A, g, penalty=penalty).f - truth)
    assert error < 1.5 * np.linalg.norm(np.linalg.lstsq(A, g)[0] - truth)
