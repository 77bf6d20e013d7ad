"""Memoisation of methods, in memory."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def cached_method(method: Method) -> Method:
    """Makes a method remember its result for each tuple of positional arguments.

    Unlike with `functools.cache`, the results are kept on the method's object, and die with it.
    """
    attribute = f"_{method.__name__}_results"

    @wraps(method)
    def look_up(self: Any, *arguments: Any) -> Any:
        # Going through __dict__ works for a frozen dataclass too.
        results = self.__dict__.setdefault(attribute, {})
        if arguments not in results:
            results[arguments] = method(self, *arguments)
        return results[arguments]

    return cast(Method, look_up)
