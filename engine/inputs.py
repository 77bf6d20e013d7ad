"""What a job can be given besides plain values: things that are known by a key, and read only when it runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from .fingerprints import digest

T = TypeVar("T", covariant=True)
P = ParamSpec("P")
_resident: dict[str, Any] = {}
_loading = threading.Lock()


class Input(ABC, Generic[T]):
    """A job's function gets the `result` in place of this. `key` changes whenever the result can."""

    arguments: tuple[Any, ...] = ()

    @cached_property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def result(self) -> T: ...

    @property
    def later(self) -> T:
        """This input as a job's argument. Its type is that of the result, which is what the function will get."""
        return cast(T, self)


@overload
def all_later(inputs: Mapping[str, Input[T]]) -> dict[str, T]: ...
@overload
def all_later(inputs: Sequence[Input[T]]) -> Sequence[T]: ...
@overload
def all_later(inputs: Sequence[Sequence[Input[T]]]) -> Sequence[Sequence[T]]: ...
def all_later(inputs: Any) -> Any:
    """`later`, of each input in a dict or list."""
    return inputs


class Resident(Input[T]):
    """A model: loaded once for all the jobs and threads of a stage, and never stored."""

    def __init__(self, load: Callable[P, T], /, *arguments: P.args, **_: P.kwargs) -> None:
        self.load: Callable[..., T] = load
        self.arguments = arguments

    @cached_property
    def key(self) -> str:
        return digest([self.load, self.arguments])

    @property
    def result(self) -> T:
        with _loading:
            if self.key not in _resident:
                _resident.clear()
                _resident[self.key] = self.load(*map(resolved, self.arguments))
            return _resident[self.key]


def unload_models() -> None:
    _resident.clear()


class _Lazily(Sequence[Any]):
    """Results that are read one at a time, as all the shards of an embedding would not fit in memory."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return map(resolved, self._items)

    def __getitem__(self, place: Any) -> Any:
        return resolved(self._items[place])


def resolved(argument: Any) -> Any:
    """With each input's result in its place, within lists and dicts too."""
    if isinstance(argument, Input):
        return argument.result
    if isinstance(argument, dict):
        return {name: resolved(item) for name, item in argument.items()}
    if isinstance(argument, list) and any(inputs_in(argument)):
        return _Lazily(argument)
    return argument


def inputs_in(argument: Any) -> Iterator[Input[Any]]:
    """Those among some arguments, and those that a model among them is loaded from."""
    if isinstance(argument, Input):
        yield argument
        if isinstance(argument, Resident):
            yield from inputs_in(argument.arguments)
    elif isinstance(argument, list | tuple | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from inputs_in(item)
