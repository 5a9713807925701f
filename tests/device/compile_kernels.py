"""Compile the Triton kernels for NVIDIA's cards, without one, and check their shared memory.

    python tests/device/compile_kernels.py [--quick] [--targets 86 120]

The kernels are reached through the library's own calls, so they get the arguments of a real run.
"""

import argparse
import itertools
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

import invprob as ip
from invprob.compute import projection, radial, tensors
from invprob.compute.device import to_device
from invprob.compute.radial_profile import Profile

# The most that a block may ask for, in KiB, by compute capability.
SHARED_MEMORY = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
TENSOR_MEMORY = 512  # columns, on sm_100
GAUSSIAN, LAPLACIAN = Profile(), Profile(manhattan=True)
MATERN12, MATERN52 = Profile(root=True), Profile(root=True, linear=1.0, quadratic=1 / 3)
DTYPES = np.float32, np.float64
BATCHES = 1, 5  # the second shares kernel values among vectors
on_cpu = partial(to_device, device="cpu")


def product(profile, d, batch, dtype, radius=0):
    """The radius of the last point selects how distances are computed."""
    points = on_cpu(np.outer([0, 0, radius / d**0.5], np.ones(d)))
    radial.product(profile, np.ones(d), points, points, on_cpu(np.ones((batch, 3), dtype)))


def matrix(profile, d):
    points = on_cpu(np.zeros((3, d)))
    radial.matrix(profile, np.ones(d), points, points, np.dtype(float))


def scan(shape, angles, fan, dtype):
    A = ip.Radon(shape, np.linspace(0, 90, angles), fan=fan)
    A.apply_transpose(A.apply(on_cpu(np.ones(shape, dtype))))


def squared_spread():
    pencil = projection.Pencils(np.array([-9.0]), np.array([2.0]), np.array([0, 3]), np.ones(3))
    projection.spread_left(on_cpu(np.ones((1, 3))), pencil, (7, 8), 2)


def quick_cases():
    """Every kernel, and the feature counts that need the most shared memory."""
    for d, batch, dtype in (51, 5, np.float32), (104, 1, np.float32), (38, 5, np.float64):
        yield partial(product, GAUSSIAN, d, batch, dtype)
    yield partial(product, MATERN12, 3, 1, np.float32, 30)
    yield partial(matrix, MATERN52, 5)
    for fan in None, (30, 50):
        yield partial(scan, (1, 8), 2, fan, np.float32)


def all_cases():
    """Each width that is unrolled, and a few that are not: those loops are all alike."""
    for d, batch, dtype in itertools.product([*range(1, 53), 784], BATCHES, DTYPES):
        yield partial(product, GAUSSIAN, d, batch, dtype)
    for batch, dtype in itertools.product(BATCHES, DTYPES):
        yield partial(product, MATERN52, 51 if dtype is np.float32 else 38, batch, dtype)
        for profile, d in (LAPLACIAN, 1), (MATERN12, 4), (MATERN52, 100):
            yield partial(product, profile, d, batch, dtype, 30)
    for profile, d in (GAUSSIAN, 1), (LAPLACIAN, 4), (MATERN52, 100):
        yield partial(matrix, profile, d)
    # Triton compiles anew for an integer that is 1, or a multiple of 16.
    for (shape, angles), fan, dtype in itertools.product(
        [((1, 1), 1), ((9, 14), 5), ((32, 32), 16)], [None, (60, 90)], DTYPES
    ):
        yield partial(scan, shape, angles, fan, dtype)
    yield partial(squared_spread)


def compile_for(target, cases):
    """The bytes of shared memory of each distinct kernel, with a case that needs it."""
    card = SimpleNamespace(
        get_current_device=lambda: target,  # Triton keeps a cache for each device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", target, 32),
    )
    triton.runtime.driver.set_active(card)
    run, needs = triton.JITFunction.run, {}

    def build(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        assert compiled.asm["cubin"]
        assert (compiled.metadata.tmem_size or 0) <= TENSOR_MEMORY, case
        needs[compiled.hash] = compiled.metadata.shared, f"{case.func.__name__}{case.args}"

    with mock.patch.object(triton.JITFunction, "run", build):
        for case in cases:
            case()
    return list(needs.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--targets", type=int, nargs="+", default=SHARED_MEMORY)
    options = parser.parse_args()
    tensors.runs_triton = lambda x: True
    for target in options.targets:
        needs = compile_for(target, quick_cases() if options.quick else all_cases())
        most, case = max(needs)
        print(
            f"Triton {triton.__version__}, sm_{target}: {len(needs)} kernels, the largest with "
            f"{most / 1024:.0f} of {SHARED_MEMORY[target]} KiB of shared memory: {case}",
            flush=True,
        )
        if most > 1024 * SHARED_MEMORY[target]:
            raise SystemExit("It does not fit.")


if __name__ == "__main__":
    main()
