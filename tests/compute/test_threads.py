import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from invprob.compute import threads
from invprob.compute.blas import blas_map, serial_blas
from invprob.compute.threads import parallel_map, parallel_stream, thread_count


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_worker_process_keeps_to_its_share(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1


def test_results_keep_their_order_and_no_thread_is_left(four_threads):
    before = threading.active_count()
    assert parallel_map(lambda i: i * i, range(100)) == [i * i for i in range(100)]
    assert threading.active_count() == before


def test_an_error_drops_the_remaining_tasks(four_threads):
    begun = []

    def task(i):
        begun.append(i)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parallel_map(task, range(1000))
    assert len(begun) < 20


def test_a_stream_does_not_run_far_ahead_of_its_reader(four_threads):
    begun = []
    for read, _ in enumerate(parallel_stream(begun.append, range(200))):
        assert len(begun) < read + 20


def test_blas_is_restored_by_the_last_of_overlapping_callers():
    blas_map(abs, [])
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        first, second = serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
