"""The frozen layers: drawing them, and evaluating them on an input map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.network_inputs import FactorInput

ACTIVATIONS = ("cos", "relu", "tanh")
_DRAWN_ROWS = 1024  # of weights in one call, for which Ctrl-C waits
_CHUNK_ROWS = 256  # a layer's values for as many stay in the cache


@dataclass(frozen=True, eq=False)
class Layers:
    """zˡ = σ(zˡ⁻¹ Wˡ + bˡ), with W¹ standard normal and later weights of variance 1 / width."""

    activation: str
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    @classmethod
    def draw(cls, activation: str, input_size: int, depth: int, width: int, seed: int) -> Self:
        generator = np.random.default_rng(seed)
        weights, biases = [], []
        for layer in range(depth):
            weight = np.empty((width if layer else input_size, width))
            for first in range(0, len(weight), _DRAWN_ROWS):
                generator.standard_normal(out=weight[first : first + _DRAWN_ROWS])
            if layer:
                weight *= width**-0.5
            weights.append(weight)
            if activation == "cos":
                biases.append(generator.uniform(0, 2 * math.pi, width))
            else:
                biases.append(generator.standard_normal(width))
        return cls(activation, tuple(weights), tuple(biases))

    @property
    def width(self) -> int:
        return len(self.biases[0])

    @property
    def depth(self) -> int:
        return len(self.biases)

    def narrowed(self, width: int) -> "Layers":
        """The first units of each layer, as a draw of that width with nearly the same kernel."""
        if width >= self.width:
            return self
        gain = math.sqrt(self.width / width)
        later = (gain * weight[:width, :width] for weight in self.weights[1:])
        biases = tuple(bias[:width] for bias in self.biases)
        return Layers(self.activation, (self.weights[0][:, :width], *later), biases)

    def astype(self, dtype: type) -> "Layers":
        return Layers(
            self.activation,
            tuple(np.ascontiguousarray(weight, dtype) for weight in self.weights),
            tuple(np.ascontiguousarray(bias, dtype) for bias in self.biases),
        )


class ScaledLayers:
    """Layers with the input map folded into W¹. They work in the precision of their weights."""

    def __init__(self, layers: Layers, input_map: InputMap) -> None:
        self.layers, self.encode = layers, input_map.encode
        self.inputs = inputs = input_map.sources
        sizes = [source.size for source in inputs]
        scaled = input_map.folded_into(layers.weights[0]).astype(layers.weights[0].dtype)
        blocks = np.split(scaled, np.cumsum(sizes)[:-1])
        self.lookups = {j: blocks[j] for j, s in enumerate(inputs) if isinstance(s, FactorInput)}
        self.numeric = [j for j in range(len(inputs)) if j not in self.lookups]
        # The bias is the weight of a last input that is always 1.
        self.first = np.vstack([*(blocks[j] for j in self.numeric), layers.biases[0]])

    def features(self, encoded: Sequence[Array], backend: Backend = HOST) -> Array:
        xp, layers = backend.xp, self.layers
        z = self._numeric_block(encoded, backend) @ backend.constant(self.first)
        for j, lookup in self.lookups.items():
            z += xp.take(backend.constant(lookup), encoded[j], axis=0)
        for layer in range(layers.depth):
            if layer:
                z = backend.matmul(z, backend.constant(layers.weights[layer]))
                z += backend.constant(layers.biases[layer])
            if layers.activation == "relu":
                # NumPy compares with a row three times as fast as with a scalar.
                z = xp.maximum(z, xp.zeros(layers.width, z.dtype), out=z)
            else:
                z = getattr(xp, layers.activation)(z, out=z)
        z *= layers.width**-0.5
        return z

    def block(self, encoded: Sequence[np.ndarray]) -> np.ndarray:
        """Φ for any number of rows on the host, in chunks that stay in the cache."""
        block = np.empty((len(encoded[0]), self.layers.width), dtype=self.first.dtype)

        def fill(start: int) -> None:
            rows = slice(start, start + _CHUNK_ROWS)
            block[rows] = self.features([column[rows] for column in encoded])

        HOST.map(fill, range(0, len(block), _CHUNK_ROWS))
        return block

    def _numeric_block(self, encoded: Sequence[Array], backend: Backend) -> Array:
        block = backend.xp.ones((len(encoded[0]), len(self.first)), dtype=self.first.dtype)
        for place, j in enumerate(self.numeric):
            block[:, place] = encoded[j]
        return block
