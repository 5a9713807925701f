from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

import invprob as ip
from invprob.cli.main import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noisy(truth, sigma):
    values = truth + np.random.default_rng(0).normal(0, sigma, truth.shape)
    return values.round().clip(0, 255).astype(np.uint8)


def test_a_colour_photograph_keeps_its_alpha(capsys):
    truth = data.astronaut()[40:160, 160:290]
    alpha = np.full((*truth.shape[:2], 1), 200, np.uint8)
    Image.fromarray(np.dstack([noisy(truth, 15), alpha])).save("in.png")
    assert main(["denoise", "in.png", "-o", "out.png", "--report", "report.png"]) == 0
    result = np.asarray(Image.open("out.png"))
    assert np.array_equal(result[..., 3:], alpha) and Path("report.png").exists()
    assert np.std(result[..., :3] - truth.astype(float)) < 6.1
    assert "noise = 1" in capsys.readouterr().out


@pytest.mark.parametrize("options", [[], ["--max-values", "40000"]])
def test_a_stack_is_denoised_as_in_the_library(options):
    truth = np.stack([data.camera()[100 + k : 180 + k, 200:290] for k in range(12)])
    tifffile.imwrite("in.tif", stack := noisy(truth, 20), imagej=True, metadata={"axes": "TYX"})
    arguments = ["in.tif", "-o", "out.tif", "--float", "--noise", "20", "--strength", "0.9"]
    assert main(["denoise", *arguments, *options]) == 0
    expected = ip.denoise(stack.astype(np.float32), 20, strength=0.9).f
    errors = [np.std(f - truth) for f in (tifffile.imread("out.tif"), expected)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02 if options else 1e-5)
