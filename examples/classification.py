"""Probabilities of three classes of iris, from two of their measurements."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from sklearn.datasets import load_iris

from invprob.estimators import KernelClassifier

iris = load_iris()
X, names = iris.data[:, :2], iris.target_names[iris.target]

model = KernelClassifier().fit(X, names)

length, width = np.meshgrid(np.linspace(4, 8.2, 120), np.linspace(1.8, 4.6, 120))
probabilities = model.predict_proba(np.column_stack([length.ravel(), width.ravel()]))
figure, panels = plt.subplots(1, 3, figsize=(13, 3.8), sharey=True, layout="constrained")
for panel, name, p in zip(panels, model.classes_, probabilities.T, strict=True):
    image = panel.contourf(
        length, width, p.reshape(length.shape), np.linspace(0, 1, 11), cmap="Blues"
    )
    panel.plot(*X[names != name].T, ".", color="0.6")
    panel.plot(*X[names == name].T, "o", color="C1", markersize=4)
    panel.set(title=name, xlabel=iris.feature_names[0])
panels[0].set_ylabel(iris.feature_names[1])
figure.colorbar(image, ax=panels, label="probability")
save(figure, "classification")
