"""Methods that remember what they gave."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def cached_method(method: Method) -> Method:
    """Like `functools.cache`, but the results live and die with the method's object."""
    attribute = f"_{method.__name__}_results"

    @wraps(method)
    def look_up(self: Any, *arguments: Any) -> Any:
        results = self.__dict__.setdefault(attribute, {})
        if arguments not in results:
            results[arguments] = method(self, *arguments)
        return results[arguments]

    return cast(Method, look_up)
