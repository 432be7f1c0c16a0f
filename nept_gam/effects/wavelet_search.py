"""The search for a curve's wavelet, functions and prior variances.

Each round fits the functions kept so far by ridge regression, measures every coefficient with its
own prior left out, and replaces that prior with the Gaussian that acts like the sparse one. The fit
is exact, since functions at irregular x are not orthogonal over the data.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky, lapack

from nept_gam.backends import HOST
from nept_gam.backends.threads import map_in_threads
from nept_gam.effects.wavelet_basis import Sparse, interval_wavelets
from nept_gam.effects.wavelet_noise import Noise
from nept_gam.effects.wavelet_prior import ALWAYS_KEPT, SparsePrior, gaussian_log_ratio
from nept_gam.numerics.marginal import marginal_cost

_MOST_FUNCTIONS = 500  # each round factorises a dense matrix of this size
_MOST_SHARED = 2000  # functions times the curves that share them, which the model factorises
_POINTS_FOR_THREADS = 4000  # with fewer, rival searches would only queue for the GIL
_NEGLIGIBLE = 0.05  # a prior variance, over that of the coefficient's measurement
_ONE_SIDED = 0.9  # |Σ ψ| / Σ |ψ| over the points, which is 1 under a single lobe
_LOWEST_CEILING = 3.0  # on a prior variance, over that of a typical measurement
_STEP = 0.8  # a full step lets two functions that explain the same rows leave and return together
_SETTLED = 0.01  # a change in the fit, squared, over the fit's own variance
# After each round, a wavelet this far behind the best in log odds is given up.
_HOPELESS = (np.inf, np.inf, 60.0, 30.0, 15.0, 8.0, 0.0, 0.0, 0.0, 0.0)
_ODDS_OF_SIGNAL = 20.0  # a Bayes factor that noise passes in under 1% of draws
_PRIOR_ODDS = {"haar": -5.0, "sym8": 1.0}  # in logs: where the data cannot tell, be smooth


def has_signal(noise: Noise, y: np.ndarray, levels: int, curve_count: int) -> bool:
    """Whether y, at the curve's points, is clearly not constant. Noise is in under 1% of draws."""
    curve = noise.curve
    # Against cumulative weight, Haar's functions are orthogonal however the data are spread.
    ranks = np.cumsum(curve.weights) - curve.weights / 2
    haar = interval_wavelets("haar")
    design = _SearchBasis(haar.design(ranks, levels), curve.weights)
    scale = max(curve.squares(y) / (curve.noise_rows - 1), curve.least_scale)
    variance = scale * design.inflation(noise.excess(y, scale, least_reach=3))
    score, precision = design.project(y) / variance, design.norms / variance
    log_odds = SparsePrior(haar, 1 << levels, 1.0).log_odds_of_signal(score, precision, 1 / scale)
    return bool(log_odds > np.log(_ODDS_OF_SIGNAL * curve_count))


def best_search(noises: Sequence[Noise], names: Sequence[str], levels: int) -> "SharedSearch":
    """A finished search in the wavelet that suits the curves best."""
    threads = HOST.lanes if len(noises[0].curve.u) >= _POINTS_FOR_THREADS else 1
    rivals = map_in_threads(lambda name: SharedSearch(noises, name, levels), names, threads)
    for margin in _HOPELESS:
        map_in_threads(SharedSearch.advance, rivals, threads)
        lowest = max(search.merit for search in rivals) - margin
        rivals = [search for search in rivals if search.merit >= lowest]
    return rivals[0]


def resumed_search(
    noises: Sequence[Noise], name: str, levels: int, ratios: np.ndarray
) -> "SharedSearch":
    """A finished search that starts from the `ratios` of an earlier one."""
    search = SharedSearch(noises, name, levels, ratios)
    for _ in _HOPELESS:
        search.advance()
    return search


class SharedSearch:
    """A search for each of the curves that one basis serves. Its prior is the mean of theirs."""

    def __init__(
        self, noises: Sequence[Noise], name: str, levels: int, ratios: np.ndarray | None = None
    ) -> None:
        self.name, self.each = name, [WaveletSearch(own, name, levels, ratios) for own in noises]

    def advance(self) -> None:
        for search in self.each:
            search.advance()

    @property
    def merit(self) -> float:
        return sum(search.merit for search in self.each)

    @property
    def selection(self) -> float:
        return sum(search.selection for search in self.each)

    @property
    def optimism(self) -> float:
        """The curves that did not choose a function pay for it in the criterion."""
        return max(search.optimism for search in self.each)

    @property
    def distance_moved(self) -> float:
        return max(search.distance_moved for search in self.each)

    @property
    def ratios(self) -> np.ndarray:
        ratios = np.mean([search.ratios for search in self.each], axis=0)
        return ratios * _most_worthy(ratios, 0.0, _MOST_SHARED // len(self.each))


class WaveletSearch:
    """The search in one wavelet.

    `merit` is its log marginal likelihood, and `selection` the edf that it spent. `optimism` is
    the log likelihood that the Gaussian priors claim beyond the sparse prior's.
    """

    def __init__(
        self, noise: Noise, name: str, levels: int, ratios: np.ndarray | None = None
    ) -> None:
        basis, curve = interval_wavelets(name), noise.curve
        self.curve, self.noise, self.name = curve, noise, name
        self.design = _SearchBasis(basis.design(curve.u, levels), curve.weights)
        self._projections = self.design.project(curve.y)
        self._one_sided = self.design.one_sided()
        self._joined = basis.transform(curve.u, curve.y, levels)
        self.prior = SparsePrior(basis, 1 << levels, 1.0)
        self.scale = noise.scale(curve.y, 1.0)
        if ratios is None:
            self.variances = (curve.weights @ curve.y**2) / self.prior.frequencies**2
            self.variances[2 * ALWAYS_KEPT :] = 0
        else:
            self.variances = ratios * curve.total_weight * self.scale
        self.residuals, self.is_settled = curve.y, False
        # Beliefs about neighbours take a few rounds to agree, and need no new fit to do so.
        self._fit(belief_rounds=1 if ratios is None else 2)
        self._first_residuals = self.residuals

    @property
    def ratios(self) -> np.ndarray:
        """Prior variances over the noise's scale, in the residuals' units; zero where dropped."""
        return self.variances / (self.scale * self.curve.total_weight)

    @property
    def distance_moved(self) -> float:
        """The squared change in the fit since the start, over the fit's own variance."""
        return self._distance(self._first_residuals)

    def advance(self) -> None:
        """One round: move the variances most of the way to their proposal, and fit again."""
        if self.is_settled:
            return
        old, new = self.variances, self._proposal
        new = np.where(old > 0, new**_STEP * old ** (1 - _STEP), new)
        worth = new * self.design.norms / self.scale
        worth[:ALWAYS_KEPT] = np.inf
        worth[self._one_sided] = 0
        self.variances = np.where(_most_worthy(worth, _NEGLIGIBLE), new, 0.0)
        before = self.residuals
        self.scale = self.noise.scale(before, self.edf)
        self._fit()
        self.is_settled = self._distance(before) < _SETTLED

    def _distance(self, residuals: np.ndarray) -> float:
        return float(self.curve.weights @ (self.residuals - residuals) ** 2) / self.scale / self.edf

    def _fit(self, belief_rounds: int = 1) -> None:
        """Fit with the present variances, score the fit, and propose the next variances."""
        score, precision, log_likelihood = self._solve()
        # With outliers counted in its variance, no coefficient can rest on one row.
        inflation = self.design.inflation(self.noise.excess(self.residuals, self.scale))
        score, precision = score / inflation, precision / inflation
        for _ in range(belief_rounds):
            belief = self.prior.update(score, precision, 1 / self.scale)
        # The data cannot see a function swing between the points, but the line joining them can.
        ceiling = self._joined**2 + _LOWEST_CEILING * self.scale
        ceiling[:ALWAYS_KEPT] = np.inf
        self._proposal = np.minimum(belief.variance / inflation, ceiling)
        self.selection = float(belief.selection[1:].sum())
        # The Gaussians were fitted to the data, so wavelets are compared under the sparse prior.
        stand_in = gaussian_log_ratio(score, precision, self.variances * inflation)
        claimed = (stand_in - belief.log_ratio)[1:]
        self.merit = _PRIOR_ODDS.get(self.name, 0.0) + log_likelihood - float(claimed.sum())
        # A rival wavelet is credited with what it has yet to take up, but a finished basis is not.
        self.optimism = float(np.maximum(claimed, -0.5) @ (self.variances[1:] > 0))

    def _solve(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Fit, and give each coefficient's score and precision, and the log marginal likelihood.

        With prior variances v, H = Φ'WΦ / scale + diag(1 / v) and β = H⁻¹ Φ'Wy / scale. Leaving
        out its own prior, a kept coefficient has score βⱼ / (H⁻¹)ⱼⱼ and precision
        1 / (H⁻¹)ⱼⱼ − 1 / vⱼ. The others are measured on the residuals.
        """
        curve, design, scale = self.curve, self.design, self.scale
        self.variances[0] = 1.0
        kept = np.flatnonzero(self.variances)
        variances = self.variances[kept]
        hessian = design.gram(kept) / scale
        hessian.flat[:: len(kept) + 1] += 1 / variances + 1e-12 * hessian.diagonal()
        factor = cholesky(hessian, lower=True, check_finite=False)
        coefficients = HOST.cholesky_solve(factor, self._projections[kept] / scale)
        posterior = (lapack.dtrtri(factor, lower=True)[0] ** 2).sum(axis=0)
        self.residuals = curve.y - design.evaluate(kept, coefficients)
        self.edf = max(float((1 - posterior / variances).sum()), 1.0)

        score, precision = design.project(self.residuals) / scale, design.norms / scale
        score[kept] = coefficients / posterior
        precision[kept] = np.maximum(1 / posterior - 1 / variances, 1e-9 * precision[kept])
        squares = curve.squares(self.residuals) / scale + coefficients**2 @ (1 / variances)
        log_determinant = np.log(variances * np.diag(factor) ** 2).sum()
        cost = marginal_cost(squares, log_determinant + curve.noise_rows * np.log(scale))
        return score, precision, -cost


def _most_worthy(worth: np.ndarray, least: float, most: int = _MOST_FUNCTIONS) -> np.ndarray:
    """A mask of the values over `least`, or of the highest of them if they are too many."""
    if np.count_nonzero(worth > least) > most:
        least = np.partition(worth, -most - 1)[-most - 1]
    return worth > least


class _SearchBasis:
    """Φ for every function, and the entries of Φ'WΦ for those that have been asked for."""

    def __init__(self, matrix: Sparse, weights: np.ndarray) -> None:
        self._roots = np.sqrt(weights)
        matrix.data *= self._roots[matrix.indices]
        self._matrix, self._functions = matrix, matrix.T
        self._squares = Sparse((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape).T
        self.norms = self._squares @ np.ones(len(weights)) + 1e-100
        self._places = np.full(matrix.shape[1], -1)
        self._blocks: list[np.ndarray] = []
        self._gram = np.zeros((0, 0))

    def project(self, values: np.ndarray) -> np.ndarray:
        return self._functions @ (self._roots * values)

    def evaluate(self, kept: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return self._matrix @ np.bincount(kept, coefficients, len(self.norms)) / self._roots

    def inflation(self, excess_noise: np.ndarray) -> np.ndarray:
        """The factor by which noisier points raise the variance of each function's projection."""
        return np.maximum(self._squares @ excess_noise / self.norms, 1.0)

    def one_sided(self) -> np.ndarray:
        """The functions with data under lobes of one sign only, which would mirror it elsewhere."""
        alike = 1 / self._roots  # light points count too: beside a peak of counts they are the foot
        net, gross = self._functions @ alike, abs(self._functions) @ alike
        numbers = np.flatnonzero(np.abs(net) > _ONE_SIDED * gross)
        return numbers[numbers > 1]  # the constant and the trend always stay

    def gram(self, kept: np.ndarray) -> np.ndarray:
        new = kept[self._places[kept] < 0]
        if len(new):
            old = len(self._gram)
            self._places[new] = old + np.arange(len(new))
            functions = self._functions[new]
            self._blocks.append(functions.T.toarray(order="C"))
            cross = np.hstack([functions @ block for block in self._blocks])
            self._gram = np.block([[self._gram, cross[:, :old].T], [cross]])
        places = self._places[kept]
        return self._gram.take(places, axis=0).take(places, axis=1)
