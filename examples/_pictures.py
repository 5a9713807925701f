"""A row of pictures, each with its distance from the truth."""

import matplotlib.pyplot as plt
import numpy as np


def compare(truth, pictures):
    """A figure of `pictures`, a dict by title, and then the truth. Values run from 0 to 1."""
    count = len(pictures) + 1
    figure, panels = plt.subplots(1, count, figsize=(3.8 * count, 4.1), layout="constrained")
    for panel, (title, picture) in zip(panels, (pictures | {"truth": truth}).items(), strict=True):
        error = np.mean((picture - truth) ** 2) if picture.shape == truth.shape else 0
        score = f": {-10 * np.log10(error):.1f} dB" if error else ""
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
        panel.set(title=title + score, xticks=[], yticks=[])
    return figure
