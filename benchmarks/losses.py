"""Support vector machines against LIBSVM, and kernel logistic regression against kernel ridge."""

from functools import partial

import numpy as np

import invprob as ip
from benchmarks import tables
from benchmarks.harness import main, timed, timed_apart

EPSILON = 0.1


def sample(name, n, classify):
    """n standardised rows, with labels ±1 or a standardised target."""
    X, y, _, _ = tables.split(*getattr(tables, name)(), n)
    return X, np.where(y > 0, 1.0, -1.0) if classify else (y - y.mean()) / y.std()


def default_kernel(X):
    """The kernel that scikit-learn picks for standardised features: gamma = 1/d."""
    kernel = ip.kernels.Gaussian((X.shape[1] / 2) ** 0.5)
    few = ip.Sampling(ip.RKHS(kernel), X[:1500])  # the compiled code is loaded before the timing
    ip.minimize(few, np.sign(np.cos(np.arange(few.codomain.size))), 1.0, loss=ip.losses.Hinge())
    return kernel


def objective(kernel, X, y, lam, loss, model):
    """Ours, at the function that a scikit-learn model holds."""
    f = ip.RKHS(kernel).function(model.support_vectors_, model.dual_coef_[0])
    penalty = lam * ip.RKHS(kernel).norm(f) ** 2 / 2
    return float(loss.value(f(X) + model.intercept_, y).mean() + penalty)


def against_libsvm(name, n, C, classify):
    from sklearn.svm import SVC, SVR

    X, y = sample(name, n, classify)
    kernel, lam = default_kernel(X), 1 / (n * C)
    options = {"C": C, "gamma": 1 / X.shape[1], "cache_size": 4000}
    loss = ip.losses.Hinge() if classify else ip.losses.EpsilonInsensitive(EPSILON)
    model = SVC(**options) if classify else SVR(epsilon=EPSILON, **options)
    peer, model = timed_apart(lambda: model.fit(X, y))
    theirs = objective(kernel, X, y, lam, loss, model)

    def fit(tol):
        Sn = ip.Sampling(ip.RKHS(kernel), X)
        return ip.minimize(Sn, y, lam, loss=loss, bias=True, tol=tol)

    # The default tolerance, unless LIBSVM's objective asks for more.
    for tol in None, 1e-7, 1e-8:
        seconds, solution = timed(partial(fit, tol))
        if solution.objective <= theirs:
            break
    least = solution.objective - solution.gap
    return {
        "table": name,
        "n": n,
        "C": C,
        "invprob (s)": seconds,
        "LIBSVM (s)": peer,
        "ratio": peer / seconds,
        "tol": tol or "default",
        "our gap": solution.gap / least,
        "its gap": theirs / least - 1,
        "our support": np.count_nonzero(solution.dual),
        "its support": len(model.support_),
    }


def svc():
    """Hinge with a bias against SVC(cache_size=4000); gaps are relative, to our dual bound"""
    for name, n in ("magic", 16_000), ("flights", 30_000):
        for C in 1, 100:
            yield against_libsvm(name, n, C, classify=True)


def svr():
    """The ε-insensitive loss with a bias, ε = 0.1, against SVR(cache_size=4000)"""
    for name, n in ("magic", 16_000), ("flights", 30_000):
        for C in 1, 100:
            yield against_libsvm(name, n, C, classify=False)


def svm_elsewhere():
    """Both at other sizes and on another table"""
    for n in 200, 1000, 4000:
        yield against_libsvm("magic", n, 10, classify=True)
    yield against_libsvm("diamonds", 10_000, 10, classify=False)


def logistic():
    """Exact kernel logistic regression against our kernel ridge, with bandwidth 2 and a bias"""

    def fit(solver, X, y, lam, **options):
        return solver(
            ip.Sampling(ip.RKHS(ip.kernels.Gaussian(2.0)), X), y, lam, bias=True, **options
        )

    for name, n in ("flights", 20_000), ("magic", 19_000):
        X, y = sample(name, n, classify=True)
        default_kernel(X)
        for lam in 1e-4, 1e-6:
            ridge, _ = timed(partial(fit, ip.tikhonov, X, y, lam))
            seconds, solution = timed(
                partial(fit, ip.minimize, X, y, lam, loss=ip.losses.Logistic())
            )
            yield {
                "table": name,
                "n": n,
                "λ": lam,
                "logistic (s)": seconds,
                "ridge (s)": ridge,
                "ratio": seconds / ridge,
                "Newton steps": solution.iterations,
                "relative gap": solution.gap / solution.objective,
            }


if __name__ == "__main__":
    main(svc, svr, svm_elsewhere, logistic)
