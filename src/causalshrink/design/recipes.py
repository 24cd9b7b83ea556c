"""How a worker makes one row block of a Dask design. A recipe travels in every pass, so it is kept small."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Ints
from causalshrink.design.local import LocalDesign
from causalshrink.design.tasks import Call


class Packed:
    """An array in a smaller form, which the worker undoes."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.unpack = partial(function, *arguments)


def packed(values: Any) -> Any:
    """An array as one number if it is constant, as unit weights and the intercept are; else as it is."""
    if isinstance(values, np.ndarray) and values.size and values.flat[0] == values.flat[-1]:
        return Packed(np.full, values.shape, values.flat[0]) if values.min() == values.max() else values
    return values


def packed_rows(index: Ints, rows: slice) -> tuple[Packed, int]:
    """The part of an increasing index that lies in a block, at one bit a row, and its length."""
    start, stop = np.searchsorted(index, [rows.start, rows.stop])
    chosen = np.zeros(rows.stop - rows.start, dtype=bool)
    chosen[index[start:stop] - rows.start] = True
    return Packed(_set_bits, np.packbits(chosen)), int(stop - start)


def _set_bits(bits: Any) -> Ints:
    return np.flatnonzero(np.unpackbits(bits))


@dataclass(frozen=True)
class Recipe:
    """The block is `read(*inputs)` after each of the `steps`. The inputs are Dask delayed objects."""

    inputs: tuple[Any, ...]
    read: Callable[..., Any]
    steps: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()

    def then(self, function: Callable[..., Any], *arguments: Any) -> Recipe:
        """The recipe for `function(block, *arguments)`."""
        return Recipe(self.inputs, self.read, (*self.steps, (function, arguments)))

    def beside(self, other: Recipe) -> Recipe:
        """The recipe for the two blocks side by side."""
        first, second = self.call().function, other.call().function
        return Recipe(self.inputs + other.inputs, partial(_joined, first, second, len(self.inputs)))

    def call(self) -> Call:
        """The task that follows the recipe."""
        return Call(partial(_follow, self.read, self.steps), self.inputs)


def method(name: str) -> Callable[..., Any]:
    """A block's method as a function of the block."""
    return partial(_call_method, name)


def _call_method(name: str, block: LocalDesign, *arguments: Any) -> Any:
    return getattr(block, name)(*arguments)


def _follow(read: Callable[..., Any], steps: tuple[Any, ...], *inputs: Any) -> Any:
    block = read(*inputs)
    for function, arguments in steps:
        block = function(block, *(each.unpack() if isinstance(each, Packed) else each for each in arguments))
    return block


def _joined(first: Callable[..., Any], second: Callable[..., Any], count: int, *inputs: Any) -> Any:
    return first(*inputs[:count]).beside(second(*inputs[count:]))
