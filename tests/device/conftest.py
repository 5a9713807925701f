"""Tensors that are as strict on the CPU as they would be on a card.

INVPROB_DEVICE names the device: "cpu" by default, any other of PyTorch's, or "cupy".
"""

import os
from typing import NamedTuple

import numpy as np
import pytest

from invprob.compute.device_array import DeviceArray

DEVICE = os.environ.get("INVPROB_DEVICE", "cpu")


class Traffic(NamedTuple):
    """The size of each array that was copied from and to the device."""

    down: list
    up: list


@pytest.fixture
def put(monkeypatch):
    """From a NumPy array to one on the device."""
    if DEVICE == "cupy":
        yield pytest.importorskip("cupy").asarray
        return
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)

    def refuse(*_, **__):
        raise TypeError("A tensor was converted to NumPy implicitly.")

    def holds_numpy(x):
        return any(map(holds_numpy, x)) if isinstance(x, tuple | list) else type(x) is np.ndarray

    class NoMixing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            options = options or {}
            if function.__name__ not in ("asarray", "as_tensor", "tensor"):
                assert not holds_numpy([arguments, list(options.values())]), function
            return function(*arguments, **options)

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    # A tensor that is made without naming its device then holds no data, and cannot be used.
    with torch.device("meta"), NoMixing():
        yield lambda x: torch.asarray(np.array(x), device=DEVICE)


@pytest.fixture
def traffic(monkeypatch):
    seen = Traffic([], [])
    download, upload = DeviceArray.download, DeviceArray.upload

    def counted_download(self):
        seen.down.append(self.size)
        return download(self)

    def counted_upload(self, x):
        seen.up.append(x.size)
        return upload(self, x)

    monkeypatch.setattr(DeviceArray, "download", counted_download)
    monkeypatch.setattr(DeviceArray, "upload", counted_upload)
    return seen


@pytest.fixture
def agree(put):
    """Check that a result is the user's kind of array, with NumPy's dtype and nearly its values."""
    sample = put(np.zeros(1))

    def check(found, expected, tolerance=1e-9):
        assert type(found) is type(sample) and found.device == sample.device
        found = found.get() if DEVICE == "cupy" else found.numpy(force=True)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)

    return check


@pytest.fixture
def stays(traffic):
    """Check that solve(steps) copies no more vectors, either way, in many steps than in few."""

    def check(solve, few=3, many=12, small=64):
        counts = []
        for steps in (few, few, many):
            traffic.down.clear(), traffic.up.clear()
            assert solve(steps).iterations == steps
            counts.append([sum(size > small for size in sizes) for sizes in traffic])
        assert counts[2] == counts[1]

    return check
