import numpy as np
import pytest
from scipy import ndimage

import invprob as ip
from tests.catalogue import PSF, TALL
from tests.oracles import DenseProblem

FAULTY = {
    "5% off": ip.FunctionOperator(lambda f: TALL @ f, lambda g: 1.05 * TALL.T @ g, 9, 14),
    "flipped psf": ip.FunctionOperator(
        lambda f: ndimage.convolve(f, PSF[:, :3]),
        lambda g: ndimage.correlate(g, PSF[:, :3]),
        (200, 200),
        (200, 200),
    ),
    "no conjugate": ip.FunctionOperator(lambda f: 1j * f, lambda g: 1j * g, 5, 5),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_wrong_adjoint_is_named_and_never_certified(name):
    A = FAULTY[name]
    g = A.codomain.random(np.random.default_rng(0))
    for use in (ip.check_operator, lambda A: ip.tikhonov(A, g, 0.1), lambda A: ip.tikhonov(A, g)):
        with pytest.raises(ValueError, match=r"adjoint of .* is wrong"):
            use(A)


def test_an_offset_is_named():
    with pytest.raises(ValueError, match="not linear"):
        ip.check_operator(ip.FunctionOperator(lambda f: f + 1, lambda g: g, 4, 4))


class Shift(ip.LinearOperator):
    """f ↦ 2f + f moved by one, which offers its spectrum, truly or not."""

    def __init__(self, claimed):
        super().__init__(16, 16)
        self.claimed = claimed

    def _forward(self, f):
        return 2 * f + np.roll(f, 1)

    def _adjoint(self, g):
        return 2 * g + np.roll(g, -1)

    def spectrum(self):
        return ip.Spectrum.of_symbol(ip.bases.Fourier((16,)), np.fft.fft(self.claimed, 16))


def test_an_offer_gives_the_direct_solve():
    A, g = Shift([2, 1]), np.arange(16.0)
    ip.check_operator(A)
    sol = ip.tikhonov(A, g, 0.1)
    assert sol.method == "fft"
    np.testing.assert_allclose(sol.f, DenseProblem(A, g, 0.1).f)


def test_a_false_offer_is_refused():
    for use in (ip.check_operator, lambda A: ip.tikhonov(A, np.ones(16), 0.1)):
        with pytest.raises(ValueError, match="does not agree"):
            use(Shift([1, 2]))


def test_an_offered_preconditioner_is_used():
    d = np.logspace(0, -6, 300)

    class Scaling(ip.LinearOperator):
        def _forward(self, f):
            return d * f

        _adjoint = _forward

        def primal_preconditioner(self, weights, lam):
            return lambda r: r / (weights * d**2 + lam)

    sol = ip.tikhonov(Scaling(300, 300), np.ones(300), 1e-10)
    assert sol.iterations == 1
    np.testing.assert_allclose(sol.f, d / (d**2 + 1e-10))
