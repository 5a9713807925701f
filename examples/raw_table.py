"""A raw table of rents: predictions with bands, importances, and the price of a square metre."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _gallery import save

from invprob.estimators import KernelRegressor

rng, n = np.random.default_rng(0), 900
area, street = rng.uniform(25, 140, n), rng.integers(90, size=n)
flats = pd.DataFrame(
    {
        "area": area,
        "street": [f"Street {k}" for k in street],
        "state": pd.Categorical.from_codes(rng.integers(3, size=n), ["worn", "good", "new"], True),
        "floor": np.where(rng.random(n) < 0.2, np.nan, rng.integers(8, size=n)),
        "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(330, size=n), "D"),
        "reference": [f"ad-{k}" for k in range(n)],
    }
)
rent = 110 * np.sqrt(area) + 120 * rng.normal(size=90)[street] + 90 * flats["state"].cat.codes
rent += 0.5 * flats["listed"].dt.day_of_year + 40 * rng.normal(size=n)

model = KernelRegressor("matern52").fit(flats[:700], rent[:700])

figure, (errors, columns, slope) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
mean, std = model.predict(flats[700:], return_std=True)
errors.errorbar(rent[700:], mean, 1.96 * std, fmt=".", elinewidth=0.4)
errors.axline((1000, 1000), slope=1, color="k", linewidth=1)
inside = np.mean(abs(mean - rent[700:]) < 1.96 * std)
errors.set(xlabel="rent", ylabel="prediction", title=f"New flats: {inside:.0%} in the 95% band")

columns.barh(flats.columns, model.feature_importances_)
columns.set(title="Importance of each column")

sizes = np.linspace(25, 140, 60)
gradient, spread = model.gradient(flats.iloc[[0] * 60].assign(area=sizes), return_std=True)
low, high = (gradient[:, 0] + k * spread[:, 0] for k in (-1.96, 1.96))
slope.fill_between(sizes, low, high, alpha=0.25, label="95% band")
slope.plot(sizes, gradient[:, 0], label="fit")
slope.plot(sizes, 55 / np.sqrt(sizes), "k--", linewidth=1, label="truth")
slope.set(xlabel="area", title="Rent for one more square metre")
slope.legend()
save(figure, "raw_table")
