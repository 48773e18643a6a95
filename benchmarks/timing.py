import time


def timed(work, *arguments, **named):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return work(*arguments, **named), time.perf_counter() - start
