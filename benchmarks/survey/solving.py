"""`tikhonov` and its relatives, on matrices and on users' operators.

Beside a direct peer, the error is the relative distance from a solution by QR, the SVD or `spsolve`
or, where λ is chosen, from the truth. Beside an iterative peer it is the relative excess of the
objective. That peer gets the loosest tolerance at which it is as accurate as we are or, if we solve
directly, as accurate as our default `tol` promises.
"""

from functools import cache, partial

import numpy as np
import pylops
from scipy import linalg, sparse
from scipy.sparse.linalg import lsqr, spsolve
from sklearn.linear_model import Ridge, RidgeCV

import invprob as ip
from benchmarks.survey.cases import Floor, Growth, Race


def distance_from(reference):
    def error(f):
        return np.linalg.norm(np.ravel(f) - reference.ravel()) / np.linalg.norm(reference)

    return error


def noisy(clean, level=0.01):
    noise = np.random.default_rng(1).standard_normal(clean.shape)
    return (clean + level * clean.std() * noise).astype(clean.dtype)


def graded(rows, columns, dtype=float, decades=3):
    """(A, g, truth), where the singular values of A fall over so many decades."""
    rng, rank = np.random.default_rng(rows), min(rows, columns)

    def normal(*shape):
        x = rng.standard_normal(shape)
        return x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x

    sizes = np.logspace(0, -decades, rank)
    left, right = normal(rows, rank) / rows**0.5, normal(rank, columns) / columns**0.5
    A, truth = ((left * sizes) @ right).astype(dtype), normal(rank) * sizes**0.5 @ right
    return A, noisy(A @ truth.astype(dtype)), truth


def scattered(rows, columns, per_row=12):
    rng = np.random.default_rng(rows)
    A = sparse.random_array((rows, columns), density=per_row / columns, rng=rng, format="csr")
    A.data = rng.standard_normal(A.nnz)
    return A, noisy(A @ rng.standard_normal(columns), 0.1)


def ridge(A, g, lam, weights=None, bias=False, **options):
    model = Ridge(lam, fit_intercept=bias, copy_X=bias or weights is not None, **options)
    return model.fit(A, g.T, weights).coef_


def excess(flat, tol):
    """f ↦ how far the objective of SciPy's problem is above that of `lsqr` at tol, relatively."""
    operator, data, damp = flat
    best = cache(lambda: lsqr(*flat, tol, tol, 1e14, 20_000)[0])

    def energy(f, g):
        return np.linalg.norm(operator @ f - g) ** 2 + np.linalg.norm(damp * f) ** 2

    return lambda f: energy(np.ravel(f) - best(), 0) / energy(best(), data)


def loosest(solve, error, allowed):
    """About the loosest tol for which error(solve(tol)) is within what is allowed."""
    loose, tight = -2.0, -12.0
    for _ in range(5):
        middle = 0.6 * loose + 0.4 * tight
        loose, tight = (loose, middle) if error(solve(10**middle)) <= allowed else (middle, tight)
    return 10**tight


def beside_krylov(name, A, g, lam, flat=None, peers=None, **options):
    """`flat` is (operator, data, damping) of the same problem for SciPy."""
    ours = partial(ip.tikhonov, A, g, lam, **options)
    flat = flat or (A, g.ravel(), lam**0.5)
    promised, exact = (1e-5, 1e-7) if g.dtype == np.float32 else (1e-8, 1e-13)
    error = excess(flat, exact)
    solvers = {"`lsqr`": lambda tol: lsqr(*flat, tol, tol, 1e14, 20_000)[0]} | (peers or {})
    tuned = {}

    def tune():
        solution = ours()
        allowed = 2 * error(solution.f) if solution.iterations > 1 else promised
        for peer, solve in solvers.items():
            tuned[peer] = partial(solve, loosest(solve, error, allowed))

    return Race(name, lambda: ours().f, tuned, error, tune)


def dense():
    """Dense matrices at a given λ."""
    lam = 1e-4

    def race(name, A, g, **options):
        wide = np.result_type(A, float)
        reference = cache(
            lambda: ip.tikhonov(A.astype(wide), g.astype(wide), lam, method="qr", **options).f
        )
        peers = {"`Ridge`": partial(ridge, A, g, lam, **options)}
        return Race(
            name,
            lambda: ip.tikhonov(A, g, lam, **options).f,
            peers,
            lambda f: distance_from(reference())(f),
        )

    for rows, columns in (23, 5), (2003, 211), (30_011, 503), (1801, 1801), (601, 10_007):
        yield race(f"{rows:,} × {columns:,}", *graded(rows, columns)[:2])
    yield race("1,000,003 × 13", *graded(1_000_003, 13)[:2])
    yield race("30,011 × 503, float32", *graded(30_011, 503, np.float32)[:2])
    A, g, _ = graded(10_007, 401)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(g))
    yield race("10,007 × 401, weights and a bias", A, g + 5, weights=weights, bias=True)
    yield race("10,007 × 401, 300 outputs", A, noisy(np.tile(g, (300, 1))))
    least = linalg.lstsq(A, g)[0]
    yield Race(
        "10,007 × 401, λ = 0",
        lambda: ip.tikhonov(A, g, 0).f,
        {
            f"`lstsq`, {d}": lambda d=d: linalg.lstsq(A, g, lapack_driver=d)[0]
            for d in ("gelsy", "gelsd")
        },
        distance_from(least),
    )
    yield Race(
        "401 × 10,007, λ = 0",
        lambda: ip.tikhonov(A.T, g[:401], 0).f,
        {"`lstsq`, gelsy": lambda: linalg.lstsq(A.T, g[:401], lapack_driver="gelsy")[0]},
        distance_from(linalg.lstsq(A.T, g[:401])[0]),
    )
    L = np.diff(np.eye(401), axis=0)

    def stacked():
        return linalg.lstsq(
            np.vstack([A, lam**0.5 * L]), np.pad(g, (0, 400)), lapack_driver="gelsy"
        )[0]

    yield Race(
        "10,007 × 401, a difference penalty",
        lambda: ip.tikhonov(A, g, lam, L=L).f,
        {"`lstsq`": stacked},
        distance_from(stacked()),
    )
    yield beside_krylov("1,501 × 211, complex", *graded(1501, 211, complex)[:2], lam)
    rng = np.random.default_rng(0)
    yield beside_krylov(
        "9,001 × 2,003, well conditioned",
        rng.standard_normal((9001, 2003)),
        rng.standard_normal(9001),
        1.0,
    )


def sparse_matrices():
    """Sparse matrices at a given λ."""

    def race(name, A, g, lam):
        peers = {"`Ridge`": lambda tol: ridge(A, g, lam, solver="sparse_cg", tol=tol)}
        return beside_krylov(name, A, g, lam, peers=peers)

    yield race("1,999 × 503", *scattered(1999, 503), 1.0)
    yield race("200,003 × 20,011", *scattered(200_003, 20_011), 1.0)
    yield race("20,011 × 200,003", *scattered(20_011, 200_003), 0.1)
    A, g = scattered(20_011, 2003)
    yield race("20,011 × 2,003, columns in unlike units", A * np.logspace(0, 2, 2003), g, 1.0)
    n = 300_007
    signal = noisy(np.sin(np.arange(n) / 999), 0.3)
    yield beside_spsolve(
        "a smoother of 300,007 points", sparse.eye_array(n), signal, 1e4, second(n)
    )
    n, rng = 173, np.random.default_rng(0)
    eye, seen = sparse.eye_array(n), np.flatnonzero(rng.random(n * n) < 0.03)
    L = sparse.vstack([sparse.kron(second(n), eye), sparse.kron(eye, second(n))], "csr")
    S, heights = sparse.eye_array(n * n, format="csr")[seen], np.sin(seen % n / 9) + seen / n**2
    yield beside_spsolve("a surface of 173² through 3% of its points", S, noisy(heights), 1.0, L)


def second(n):
    return sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(n - 2, n))


def beside_spsolve(name, A, g, lam, L):
    def solve(order):
        return spsolve((A.T @ A + lam * L.T @ L).tocsc(), A.T @ g, order)

    orders = ["NATURAL"] if A.shape[0] == A.shape[1] else ["COLAMD", "MMD_AT_PLUS_A"]
    peers = {f"`spsolve`, {order}": partial(solve, order) for order in orders}
    return Race(name, lambda: ip.tikhonov(A, g, lam, L=L).f, peers, distance_from(solve(orders[0])))


def running_sum(n):
    A = ip.FunctionOperator(np.cumsum, lambda g: np.cumsum(g[::-1])[::-1], n, n)
    return A, noisy(np.cumsum(np.sin(np.arange(n) * 9 / n)))


def smoothing(shape, dtype="float64"):
    """A PyLops blur, whose structure we cannot see, with its data."""
    psf = ip.psfs.gaussian([1.3] * len(shape)).astype(dtype)
    A = pylops.signalprocessing.ConvolveND(
        shape, psf, offset=np.array(psf.shape) // 2, axes=range(len(shape)), dtype=dtype
    )
    waves = np.ix_(*(np.sin(np.arange(n) / 7) for n in shape))
    return A, noisy(A @ (sum(waves) > 0).astype(dtype))


def operators():
    """Users' operators at a given λ."""
    for n in 101, 30_011:
        A, g = running_sum(n)
        plain = sparse.linalg.LinearOperator((n, n), np.cumsum, A._functions[1], dtype=float)
        yield beside_krylov(f"a running sum of {n:,}", A, g, n / 3, (plain, g, (n / 3) ** 0.5))
    yield beside_krylov(
        "a PyLops blur, 41 × 43 × 47, float32", *smoothing((41, 43, 47), "float32"), 1e-2
    )
    yield beside_krylov("a PyLops blur, 509 × 601", *smoothing((509, 601)), 1e-2)
    A, g = smoothing((211, 199))
    L = pylops.Gradient(g.shape, kind="forward")
    flat = pylops.VStack([A, 0.1 * L]), np.pad(g.ravel(), (0, L.shape[0])), 0.0
    yield beside_krylov("a PyLops blur and gradient, 211 × 199", A, g, 1e-2, flat, L=L)
    rng, shape = np.random.default_rng(0), (4, 160, 160)
    coils = np.exp(
        1j * rng.uniform(0, 6, (4, 1, 1)) * np.add(*np.ix_(*[np.linspace(0, 1, 160)] * 2))
    )
    A = (
        pylops.Restriction(shape, np.flatnonzero(rng.random(160) < 0.3), axis=1, dtype=complex)
        @ pylops.signalprocessing.FFT2D(shape, dtype=complex, engine="scipy")
        @ pylops.VStack([pylops.Diagonal(coil, dtype=complex) for coil in coils])
    )
    g = A @ rng.standard_normal(A.shape[1]).astype(complex)
    yield beside_krylov("four-coil MRI, 160², complex", A, g.reshape(A.dimsd), 1e-3)
    (B, _, _), (C, _, _) = graded(211, 199), graded(181, 173)
    g = noisy(B @ rng.standard_normal((199, 173)) @ C.T)
    A = ip.kron(B, C)
    yield beside_krylov(
        "a Kronecker product, 199 × 173", A, g, 1e-4, (A.to_scipy(), g.ravel(), 1e-2)
    )


def rules():
    """Choosing λ, and stopping early."""
    lams = np.logspace(-8, 0, 50)
    for rows, columns in (47, 11), (4001, 307), (401, 6007):
        A, g, truth = graded(rows, columns)
        peers = {"`RidgeCV`": lambda A=A, g=g: RidgeCV(lams, fit_intercept=False).fit(A, g).coef_}
        for rule in "auto", "loo":
            yield Race(
                f'{rows:,} × {columns:,}, "{rule}"',
                lambda A=A, g=g, rule=rule: ip.tikhonov(A, g, rule).f,
                peers,
                distance_from(truth),
            )
    A, g, truth = graded(1201, 151)
    yield Race(
        '1,201 × 151, "kfold"',
        lambda: ip.tikhonov(A, g, "kfold").f,
        {"`RidgeCV`": lambda: RidgeCV(lams[::2], fit_intercept=False, cv=5).fit(A, g).coef_},
        distance_from(truth),
    )
    yield Race(
        "1,201 × 151, a path of 50 λ",
        lambda: ip.tikhonov_path(A, g, lams)[25].f,
        {"`Ridge`": lambda: ridge(A, np.tile(g, (50, 1)), lams, solver="svd")[25]},
        distance_from(truth),
    )
    yield Race(
        "1,201 × 151, `tsvd` of rank 100",
        lambda: ip.tsvd(A, g, 100).f,
        {"`lstsq`": partial(lambda cut: linalg.lstsq(A, g, cut)[0], _cut(A, 100))},
        distance_from(truth),
    )
    B, image = smoothing((61, 67))
    noise = 0.01 * image.std()
    one = partial(ip.tikhonov, B, image, 1e-3)
    for rule in (
        *("auto", "gcv", "robust_gcv", "discrepancy", "upre", "lcurve"),
        *("quasi_optimality", "evidence", "whiteness", "kfold"),
    ):
        known = noise if rule in ("discrepancy", "upre") else None
        ours = partial(ip.tikhonov, B, image, rule, noise=known)
        yield Floor(f'a PyLops blur, 61 × 67, "{rule}"', ours, "one solve", one)
    yield Race(
        "the same, 60 steps of `cgls`",
        lambda: ip.cgls(B, image, 60).f,
        {
            "PyLops `cgls`": lambda: pylops.optimization.basic.cgls(
                B, image.ravel(), niter=60, tol=0
            )[0]
        },
        distance_from(one().f),
    )
    for method in ip.cgls, ip.landweber, partial(ip.iterated_tikhonov, lam=1e-2):
        name = getattr(method, "func", method).__name__
        yield Floor(f"the same, automatic `{name}`", partial(method, B, image), "one solve", one)
    yield Floor("the same, `check_operator`", partial(ip.check_operator, B), "one solve", one)


def _cut(A, rank):
    values = linalg.svdvals(A)
    return values[rank - 1 : rank + 1].mean() / values[0]


def growth():
    """Ten times the data."""
    yield Growth(
        "dense, 200 unknowns, automatic λ",
        lambda n: partial(ip.tikhonov, *graded(n, 200)[:2]),
        10_000,
    )
    yield Growth(
        "sparse, automatic λ", lambda n: partial(ip.tikhonov, *scattered(n, n // 5)), 20_000
    )
    yield Growth(
        "a PyLops blur, automatic λ",
        lambda n: partial(ip.tikhonov, *smoothing((100, n // 100))),
        10_000,
    )


GROUPS = [dense, sparse_matrices, operators, rules, growth]
