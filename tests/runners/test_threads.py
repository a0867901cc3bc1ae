import numpy  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from cmlmi_spark.runners.threads import numpy_threads


def test_the_last_caller_gives_the_threads_back():
    with threadpool_limits(2):
        first, second = numpy_threads.held_to_one(), numpy_threads.held_to_one()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert min(it["num_threads"] for it in threadpool_info()) == 1
            assert numpy_threads.allowed() == 2
        assert {it["num_threads"] for it in threadpool_info()} == {2}
