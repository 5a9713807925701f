import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import as_completed
from scipy import ndimage
from skimage import data

import invprob as ip
from invprob.imaging import tiles

pytestmark = pytest.mark.slow


def test_a_lazy_image_is_the_same_after_a_worker_is_killed(client, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_VALUES", 40_000)
    image = ndimage.gaussian_filter(data.camera() / 255, 1.0)
    image += np.random.default_rng(0).normal(0, 0.01, image.shape)
    f = ip.deblur(da.from_array(image, 128), ip.psfs.gaussian(1.0), penalty="gradient").f
    expected = f.compute(scheduler="synchronous")
    blocks = client.compute(list(f.to_delayed().ravel()))
    holder = next(iter(client.who_has(next(as_completed(blocks))).values()))[0]
    os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
    assert len(blocks) > 8 and np.array_equal(f.compute(), expected)
    client.wait_for_workers(2)
