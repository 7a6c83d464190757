"""The matmuls of a T5 step and nothing else, as a lower bound on its time. Each shape reuses its operands,
and attention's come in tiles, so the libraries find as much in the cache as they could hope to."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peer import PRESETS

LIBRARIES: dict[str, Any] = {"MKL": torch, "OpenBLAS": np}
TILE = 512

Layer = tuple[int, ...]  # [matrices,] rows, inputs, outputs


def tiles_of(length: int) -> tuple[int, int]:
    count = math.ceil(length / TILE)
    return count, length // count


def linear_layers(preset: str, vocabulary: int, batch: int, source: int, target: int, threads: int) -> Counter[Layer]:
    """A head of attention counts as two: from the head's width to the keys, and back."""
    sizes = PRESETS[preset]
    width, hidden, size, heads, depth = (sizes[key] for key in ("d_model", "d_ff", "d_kv", "num_heads", "num_layers"))
    layers: Counter[Layer] = Counter({(batch * target, width, vocabulary): 1})
    for length in (source, target):
        layers[batch * length, width, 2 * hidden] += depth
        layers[batch * length, hidden, width] += depth
    for queries, keys in ((source, source), (target, target), (target, source)):
        layers[batch * queries, width, heads * size] += depth
        layers[batch * keys, width, 2 * heads * size] += depth
        layers[batch * queries, heads * size, width] += depth
        (down, rows), (across, cols) = tiles_of(queries), tiles_of(keys)
        for shape in ((rows, size, cols), (rows, cols, size)):
            layers[(threads, *shape)] += depth * batch * heads * down * across // threads
    return layers


def multiplier(library: Any, layers: Counter[Layer]) -> Callable[[], None]:
    """A function that does each layer's matmul, and those of its two gradients."""
    matmuls = []
    for (*matrices, rows, inputs, outputs), count in layers.items():
        x, w, y, dx, dw = (
            library.asarray(torch.rand(*matrices, *shape))
            for shape in ((rows, inputs), (outputs, inputs), (rows, outputs), (rows, inputs), (outputs, inputs))
        )
        matmuls += count * [(x, w.mT, y), (y, w, dx), (y.mT, x, dw)]

    def multiply() -> None:
        for left, right, result in matmuls:
            library.matmul(left, right, out=result)

    return multiply
