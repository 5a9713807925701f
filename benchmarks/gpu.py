"""What runs on a CUDA card, with the data on it already. `make test-gpu` runs this."""

import importlib.util

import invprob as ip
from benchmarks.gpu_kernels import nystrom, products
from benchmarks.harness import MissingData, main, timed
from benchmarks.solving import LAM, distance, observed, pylops_deblurring


def deblurring_row(n, kind, put):
    """`put` moves a NumPy array to where both sides compute."""
    image, psf = observed(n, kind)
    image = put(image)

    def ours():
        solution = ip.deblur(image, psf, LAM)
        float(solution.f[0, 0])  # waits for the card
        return solution

    # The first calls plan their transforms and compile their kernels.
    limit = ip.deblur(image, psf, LAM, tol=1e-10).f
    pylops_deblurring(64, kind, put)
    seconds, solution = timed(ours)
    peer_seconds, peer_steps, peer_error = pylops_deblurring(n, kind, put)
    return {
        "size": n,
        "psf": kind,
        "ours, s (steps)": f"{seconds:.3g} ({solution.iterations})",
        "PyLops CGLS, s (steps)": f"{peer_seconds:.3g} ({peer_steps})",
        "ratio (goal: 10)": peer_seconds / seconds,
        "errors": f"{distance(solution.f, limit):.0e}, {peer_error:.0e}",
    }


def deblurring():
    """Deblurring with an unknown boundary on CuPy arrays, each side to 1e-3 of its own limit"""
    if not importlib.util.find_spec("cupy"):
        raise MissingData("needs CuPy, on which PyLops runs")
    import cupy

    for kind in ("Gaussian", "shake"):
        yield deblurring_row(4096, kind, cupy.asarray)


if __name__ == "__main__":
    main(deblurring, products, nystrom)
