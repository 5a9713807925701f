"""The same models as KernelRidge and SVC: λ = alpha/n = 1/(nC), and bandwidth = 1/√(2·gamma)."""

import matplotlib.pyplot as plt
from _gallery import save
from sklearn.datasets import load_diabetes
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from invprob.estimators import KernelClassifier, KernelRegressor

X, y = load_diabetes(return_X_y=True)
n, gamma, alpha, C = len(X), 10.0, 0.5, 3.0
shared = {"bandwidth": (2 * gamma) ** -0.5, "standardize": False}

ridge = KernelRidge(kernel="rbf", gamma=gamma, alpha=alpha).fit(X, y)
regressor = KernelRegressor(lam=alpha / n, fit_intercept=False, **shared).fit(X, y)

svc = SVC(gamma=gamma, C=C).fit(X, y > 140)
classifier = KernelClassifier(loss="hinge", lam=1 / (n * C), **shared).fit(X, y > 140)

pairs = {
    "KernelRidge": (ridge.predict(X), regressor.predict(X)),
    "SVC": (svc.decision_function(X), classifier.decision_function(X)),
}
figure, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for panel, (name, (theirs, ours)) in zip(panels, pairs.items(), strict=True):
    panel.plot(theirs, ours, ".")
    title = f"largest difference {abs(ours - theirs).max():.0e}"
    panel.set(xlabel=name, ylabel="invprob", title=title)
save(figure, "from_scikit_learn")
