"""The package installs and works outside its checkout. `make test-installs` runs this.

It needs a package index, and uv must find Python 3.11 and 3.13. The git URL gives the last commit.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = ["plot", "files", "estimators", "dask"]

MAIN_JOB = """
import importlib.resources, sys
import numpy as np, pylops, scipy.signal
import invprob as ip

assert ip.__file__.startswith(sys.prefix)
assert (importlib.resources.files(ip) / "py.typed").is_file()
rng = np.random.default_rng(0)

scene, psf = np.kron(rng.random((8, 8)), np.ones((9, 9))), ip.psfs.disc(3.5)
image = scipy.signal.fftconvolve(scene, psf, "valid") + 0.003 * rng.normal(size=(66, 66))
sol, truth = ip.deblur(image, psf), scene[3:-3, 3:-3]
assert sol.converged and np.std(sol.f - truth) < 0.6 * np.std(image - truth)
np.save("blurred.npy", image)

x = rng.random(600)
y = np.sin(6 * x) + 0.1 * rng.normal(size=600)
f = ip.tikhonov(ip.Sampling(ip.RKHS(ip.kernels.Gaussian(0.3)), x), y).f
assert abs(f(x) - np.sin(6 * x)).max() < 0.1
assert "invprob.compute.radial_loops" in sys.modules

assert ip.tikhonov(pylops.FirstDerivative(600), y, lam=1.0).converged
"""

USES = {
    "plot": "import invprob as ip; ip.tikhonov([[1.0, 2.0]], [1.0], 1.0, method='cg').plot()",
    "estimators": """
import numpy as np
from invprob.estimators import KernelRegressor

X = np.random.default_rng(0).normal(size=(100, 2))
assert KernelRegressor().fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.99
""",
    "dask": """
from invprob.distributed import Partitioned
import dask.array, distributed, numpy as np
import invprob as ip

A, g = np.random.default_rng(0).normal(size=(40, 5)), np.ones(40)
with distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
    f = ip.tikhonov(Partitioned(dask.array.from_array(A, (10, 5))), g, lam=1.0, tol=1e-12).f
assert np.allclose(f, ip.tikhonov(A, g, lam=1.0).f, atol=1e-5)
""",
}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)  # an sdist, and from that the wheel
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}


def install(url, python, extras, versions):
    """Into ./venv. Only requirements that are named here count as direct, and so as lowest."""
    lists = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][e] for e in extras)]
    direct = [r for rs in lists for r in rs if not r.startswith("invprob")]
    lowest = ["--resolution", "lowest-direct", *direct] if versions == "lowest" else []
    uv("venv", "--python", python, "venv")
    uv("pip", "install", "--python", "venv", f"invprob[{','.join(extras)}] @ {url}", *lowest)


def run(program, *arguments, missing=None):
    """Run a program of ./venv, which must succeed or else ask for the `missing` extra."""
    done = subprocess.run([f"venv/bin/{program}", *arguments], capture_output=True, text=True)
    if missing:
        assert done.returncode and f"pip install '.[{missing}]'" in done.stderr, done.stderr
    else:
        assert done.returncode == 0, done.stderr


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in filter(re.compile("PYTHON|NUMBA_").match, list(os.environ)):
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("source", "python", "extras", "versions"),
    [
        ("wheel", "3.11", "bare", "lowest"),
        ("wheel", "3.11", "extras", "newest"),
        ("wheel", "3.13", "bare", "newest"),
        ("git", "3.11", "extras", "lowest"),
        ("git", "3.11", "bare", "newest"),
        ("git", "3.13", "extras", "newest"),
    ],
)
def test_main_job(source, python, extras, versions, sources):
    bare = extras == "bare"
    install(sources[source], python, [] if bare else EXTRAS, versions)
    run("python", "-c", MAIN_JOB)
    for extra, code in USES.items():
        run("python", "-c", code, missing=bare and extra)

    deblur = ["invprob", "deblur", "--psf", "disc:3.5"]
    run(*deblur, "blurred.npy", "-o", "sharp.npy")
    run(*deblur, "blurred.npy", "-o", "0.tif", "--report", "report.png", missing=bare and "files")
    if not bare:
        run(*deblur, "0.tif", "-o", "1.fits", "--lam", "1")
        run(*deblur, "report.png", "-o", "2.png", "--lam", "1", "--boundary", "periodic")


def test_read_only_install_with_no_home(sources, monkeypatch):
    install(sources["wheel"], "3.11", [], "newest")
    # Permissions would not stop root, but a file in a folder's place stops everybody.
    for package in Path("venv").glob("lib/*/site-packages/invprob/**/__init__.py"):
        (package.parent / "__pycache__").touch()
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    run("python", "-c", MAIN_JOB)
    assert not list(Path("venv").rglob("*.nbi"))
