"""What is left to PyTorch and Triton, and how arrays on a device reach them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch

from invprob.compute.arrays import Array
from invprob.compute.device_array import DeviceArray


def on_tensors(function: Callable[..., torch.Tensor]) -> Callable[..., Array]:
    """Let a function of tensors take and return arrays on a device. CuPy's share their memory."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        on = next(x for x in arguments if isinstance(x, DeviceArray))
        is_foreign = not isinstance(on.native, torch.Tensor)
        share = torch.from_dlpack if is_foreign else torch.Tensor.detach
        out = function(*(share(x.native) if isinstance(x, DeviceArray) else x for x in arguments))
        return on.result(on.xp.from_dlpack(out) if is_foreign else out)

    return call


def runs_triton(x: torch.Tensor) -> bool:
    return bool(x.is_cuda)


def launch(
    kernel: Any, grid: tuple[int, ...], out: torch.Tensor, *rest: Any, warps: int = 4
) -> None:
    """Run a kernel on the card that holds its first argument, which Triton would not look at."""
    with torch.cuda.device_of(out):
        kernel[grid](out, *rest, num_warps=warps, enable_fp_fusion=True)


@on_tensors
def inverse_factor(gram: torch.Tensor, jitter: float) -> torch.Tensor:
    """L⁻¹, where LLᵀ = gram + jitter·I. It overwrites `gram`."""
    gram.diagonal().add_(jitter)
    lower, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    gram.zero_().diagonal().fill_(1)
    inverse: torch.Tensor = torch.linalg.solve_triangular(lower, gram, upper=False)
    return inverse
