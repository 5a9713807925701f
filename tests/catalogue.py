"""One small operator of every kind, by name."""

import numpy as np
import pylops
import scipy.sparse
import scipy.sparse.linalg

import invprob as ip

rng = np.random.default_rng(0)
SHAPE = (6, 7)
PSF = rng.random((3, 4))
SYMMETRIC = np.outer([1, 3, 1], [1, 2, 5, 2, 1]) / 55
TALL, WIDE = rng.standard_normal((14, 9)), rng.standard_normal((6, 11))
COMPLEX = TALL + 1j * rng.standard_normal(TALL.shape)
KEEP = rng.random(SHAPE) < 0.7


def black_box(matrix, domain=None, codomain=None):
    rows, columns = matrix.shape
    return ip.FunctionOperator(
        lambda f: matrix @ f, lambda g: matrix.conj().T @ g, domain or columns, codomain or rows
    )


def periodic(psf=PSF):
    return ip.Convolution(psf, SHAPE, "periodic")


OPERATORS = {
    "tall": ip.asoperator(TALL),
    "wide": ip.asoperator(WIDE),
    "complex": ip.asoperator(COMPLEX),
    "complex wide": ip.asoperator(COMPLEX.T),
    "rank deficient": ip.asoperator(TALL[:, :3] @ WIDE[:3]),
    "sparse": ip.asoperator(scipy.sparse.csc_matrix(TALL * (TALL > 0))),
    "scipy": ip.asoperator(scipy.sparse.linalg.aslinearoperator(COMPLEX)),
    "pylops": ip.asoperator(pylops.Smoothing2D((3, 3), SHAPE)),
    "functions": black_box(TALL),
    "complex functions": black_box(COMPLEX),
    "weighted spaces": black_box(
        TALL,
        ip.ArraySpace(9, weights=rng.uniform(0.5, 2, 9)),
        ip.ArraySpace(14, weights=rng.uniform(0.5, 2, 14)),
    ),
    "identity": ip.Identity(SHAPE),
    "diagonal": ip.Diagonal(rng.standard_normal(SHAPE)),
    "complex diagonal": ip.Diagonal(COMPLEX[:4, :5]),
    "mask": ip.Mask(KEEP),
    "downsample": ip.Downsample(SHAPE, (2, 3)),
    "periodic": periodic(),
    "complex periodic": periodic(COMPLEX[:3, :2]),
    "valid": ip.Convolution(PSF, SHAPE, "valid"),
    "complex valid": ip.Convolution(COMPLEX[:3, :2], SHAPE, "valid"),
    "zero": ip.Convolution(PSF, SHAPE, "zero"),
    "reflect": ip.Convolution(PSF, SHAPE, "reflect"),
    "symmetric": ip.Convolution(SYMMETRIC, SHAPE, "reflect"),
    "1-d valid": ip.Convolution(PSF[0], 19, "valid"),
    "3-d valid": ip.Convolution(rng.random((2, 2, 3)), (4, 3, 5), "valid"),
    "gradient": ip.Gradient(SHAPE),
    "laplacian": ip.Laplacian(SHAPE, "periodic"),
    "gradient along one axis": ip.Gradient(SHAPE, axes=-1, spacing=0.5),
    "uneven laplacian": ip.Laplacian(SHAPE, spacing=(2, 0.25)),
    "masked blur": ip.Mask(KEEP) @ periodic(),
    "coarse blur": ip.Downsample(SHAPE, 2) @ periodic(),
    "algebra": 2 * periodic().H @ periodic(SYMMETRIC) - ip.Identity(SHAPE) / 3,
    "imaginary multiple": 2j * periodic(),
    "matrix algebra": TALL.T @ ip.Diagonal(TALL[:, 0]) @ ip.asoperator(TALL) + np.eye(9),
    "frames": ip.stack([periodic(), periodic(SYMMETRIC)]),
    "ragged stack": ip.stack([ip.Mask(KEEP), ip.Gradient(SHAPE)]),
    "kronecker": ip.kron(TALL[:5, :4], WIDE[:, :7]),
    "mixed kronecker": ip.kron(ip.Convolution(PSF[0], 6, "periodic"), COMPLEX[:4, :5]),
    "varying": ip.VaryingConvolution(rng.random((2, 3, 3, 4)), SHAPE),
}
