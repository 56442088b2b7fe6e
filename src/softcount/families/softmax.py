"""The counter of a multinomial logit, whose options lie side by side in a tile's lanes."""

import numpy as np

from softcount.arrays import Floats
from softcount.families.base import Counter
from softcount.families.scatter import ScatterCounter
from softcount.kernels import linear, posterior


class SoftmaxCounter(Counter):
    """Counts are weights × features, then expected weights × products of features."""

    def __init__(self, n_options: int, coefficients: Floats, features: Floats) -> None:
        self._n_options, self._coefficients, self._features = n_options, coefficients, features
        self._moments = np.zeros_like(coefficients)
        self._scatter = ScatterCounter(features, np.zeros_like(coefficients))

    def fill_log_odds(self, panels: slice, tile: Floats) -> None:
        tile.fill(0)
        linear.add_products(self._features[panels], self._coefficients, tile)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        """It sets the tile, as the first counter of a model does."""
        self.fill_log_odds(panels, tile)
        posterior.log_softmax(self._n_options, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        linear.count(self._features[panels], tile, self._moments)
        expected = np.empty_like(tile)
        self.fill_log_odds(panels, expected)
        posterior.share_out(self._n_options, tile, expected)
        self._scatter.count(panels, expected)

    def counts(self) -> Floats:
        return np.concatenate([self._moments, self._scatter.products()], axis=1)
