"""Fits on a cluster of one-thread worker processes on this machine, and what a step costs."""

from contextlib import contextmanager

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import invprob as ip
from benchmarks.harness import isolated, main, timed
from invprob.distributed import Partitioned, PartitionedNystrom
from invprob.estimators import KernelRegressor

FEATURES, CENTERS, PARTITION, NOISE = 10, 1000, 125_000, 0.3
TEST = np.random.default_rng(1).uniform(size=(10_000, FEATURES))


def truth(X):
    return np.sin(6 * X[:, 0] * X[:, 1]) + 4 * (X[:, 2] - 0.5) ** 2 + X[:, 3] - X[:, 4] / 2


def table(rows, partition=PARTITION):
    rng = da.random.default_rng(0)
    X = rng.uniform(size=(rows, FEATURES), chunks=(partition, FEATURES))
    return X, truth(X) + NOISE * rng.standard_normal(rows, chunks=partition)


@contextmanager
def cluster(workers):
    """A client whose workers have loaded the compiled loops."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
        Client(local) as client,
    ):
        KernelRegressor(bandwidth=2.0, centers=200).fit(*table(80_000, 10_000))
        yield client


def on_cluster(rows, workers):
    with cluster(workers):
        X, y = table(rows)
        return timed(lambda: KernelRegressor(centers=CENTERS).fit(X, y), repeats=1)


def in_one_process(rows, settings):
    X, y = (column.compute() for column in table(rows))
    return timed(lambda: KernelRegressor(**settings).fit(X, y), repeats=1)


def fit():
    """KernelRegressor on 1,000 centres and 10 features, with automatic bandwidths and λ"""
    seconds_alone, reference = {}, None
    for rows, workers in (2_000_000, 1), (2_000_000, 2), (2_000_000, 0), (250_000, 2):
        if workers:
            (seconds, model), peak = isolated(on_cluster, rows, workers)
        else:
            chosen = {"bandwidth": model.bandwidth_, "lam": model.lam_, "centers": model.centers_}
            (seconds, model), peak = isolated(in_one_process, rows, chosen)
        predictions = model.predict(TEST)
        if workers == 1:
            seconds_alone[rows], reference = seconds, predictions
        is_compared = rows in seconds_alone
        yield {
            "rows": rows,
            "workers": workers or "one process, given the cluster's choices",
            "seconds": seconds,
            "times one worker's speed": seconds_alone[rows] / seconds if is_compared else "",
            "steps": model.n_iter_,
            "client's peak GB": peak,
            "error (rms)": float(np.std(predictions - truth(TEST))),
            "from one worker (max)": float(abs(predictions - reference).max())
            if is_compared
            else "",
        }


def step():
    """One step on two workers, against the model n·m/(2·rate) + blocks·overhead"""
    H, f = ip.RKHS(ip.kernels.Gaussian(0.5)), np.ones(CENTERS)

    def seconds(A):
        return timed(lambda: A.primal_product(f, np.ones(())))[0]

    def nystrom(rows, blocks):
        return PartitionedNystrom(H, table(rows, rows // blocks)[0], TEST[:CENTERS])

    with cluster(2):
        overhead = seconds(Partitioned([ip.Identity(CENTERS)] * 256)) / 256
        rate = PARTITION * CENTERS / (seconds(nystrom(PARTITION, 1)) - overhead)
        for rows, blocks in (500_000, 4), (2_000_000, 16), (2_000_000, 500):
            yield {
                "rows": rows,
                "blocks": blocks,
                "rate (entries/s a thread)": rate,
                "overhead (ms a block)": 1e3 * overhead,
                "model (s)": rows * CENTERS / (2 * rate) + blocks * overhead,
                "measured (s)": seconds(nystrom(rows, blocks)),
            }


if __name__ == "__main__":
    main(fit, step)
