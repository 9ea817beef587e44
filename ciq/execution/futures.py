"""Chaining futures, in which a candidate's failure is a result like any other."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ciq.core.errors import TrialError

T = TypeVar("T")
U = TypeVar("U")


class OutOfTime(Exception):
    """A trial was not started, because the time for searching had passed."""


def settle(future: Future[T]) -> T | TrialError:
    """The result, or the candidate's failure. Any other error is raised."""
    try:
        return future.result()
    except TrialError as error:
        return error


def then(source: Future[T], step: Callable[[T | TrialError], U | Future[U]]) -> Future[U]:
    """The future result of `step`, applied to what `source` settles to."""
    result: Future[U] = Future()

    def advance(done: Future[Any], action: Callable[[Any], Any]) -> None:
        try:
            value = action(settle(done))
        except BaseException as error:
            result.set_exception(error)
            return
        if isinstance(value, Future):
            value.add_done_callback(lambda inner: advance(inner, lambda same: same))
        else:
            result.set_result(value)

    source.add_done_callback(lambda done: advance(done, step))
    return result


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future
