"""Sums over clusters of their squared scores, and of their shares in some variances.

A cluster with the lines Z and the residuals e has the score Z'e. The fit has shrunk e by I − ZZ',
and a power of that undoes it. Z' f(ZZ') = f(Z'Z) Z', so a cluster needs only the smaller square.
"""

from dataclasses import dataclass, fields

import numpy as np

from nept_gam.fitting.sandwich.scores import Scored
from nept_gam.numerics.leverage import Stretch, stretch


@dataclass(frozen=True, eq=False)
class Meat:
    """Those of two sets of clusters add.

    Along a direction, a cluster adds a to the variance if its rows are independent, and b for each
    unit of variance in an error that they share.
    """

    squares: np.ndarray  # Σ u u', for each of the powers
    lost: np.ndarray  # the information that the residuals cannot speak for
    shares: np.ndarray  # Σ of a, b, a², a b and b², for each direction
    moments: np.ndarray  # on the axes, where a is x'Hx and b is (u'x)²: Σ of uu', H², Huu', (uu')²
    levels: np.ndarray  # Σ of (o'e)² and of o'o, its square and its cube, for the `units` o
    # There e are the residuals from a fit without the cluster, since a curve may have followed it.

    def __add__(self, other: "Meat") -> "Meat":
        return Meat(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def shortfall(self, scale: float) -> float:
        """The share of the way from CR2 to CR3 that leaves no bias, to first order in leverage.

        Take a cluster with the leverage h and the design effect d, where the others' is usually D.
        CR2 gives d − h (d − D) for it and CR3 gives d + h D, so CR2 is short if large h go with
        large d. Here h is taken in proportion to o'o.
        """
        shared, (_, first, second, third) = self._shared(scale), self.levels
        return float(1 - (1 + shared * second / first) / (1 + shared * third / second))

    def inverse_df(self, directions: np.ndarray, scale: float) -> np.ndarray:
        """One over Satterthwaite's degrees of freedom for the variance along each direction.

        Clusters with the shares p count as 1 / Σ p², less one. The shares allow for correlation,
        after Imbens and Kolesár (2016). What the prior adds to the variance is not sampled.
        """
        shared, (a, b, aa, ab, bb) = self._shared(scale), self.shares
        sampled, whole = a + shared * b, np.square(directions).sum(axis=0) + shared * b
        with np.errstate(all="ignore"):
            count = sampled**2 / (aa + 2 * shared * ab + shared**2 * bb)
            return np.nan_to_num((sampled / whole).clip(0, 1) ** 2 / (count - 1).clip(1))

    def along_axes(self, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The `total` and the `squares` of `Shares`."""
        shared, (b, aa, ab, bb) = self._shared(scale), self.moments
        return np.eye(len(b)) + shared * b, aa + shared * (ab + ab.T) + shared**2 * bb

    def _shared(self, scale: float) -> float:
        """The variance of the error that a cluster's rows share, in units of the scale."""
        squares, weights, spread, _ = self.levels
        return max(squares / scale - weights, 0) / spread


@dataclass(frozen=True, eq=False)
class Squarer:
    """From whole clusters to their `Meat`."""

    powers: tuple[float, ...]  # of I − H: 0, a half or 1
    directions: np.ndarray  # (held, any)
    axes: np.ndarray  # (held, any), orthonormal

    def of_lines(self, clusters: Scored, copies: np.ndarray | None = None) -> Meat:
        """Clusters of equally many lines. Each stands for its `copies`, which are independent."""
        lines, residuals, units = clusters
        count, size, held = lines.shape
        scores = _combined(lines, residuals)
        hats = lines @ lines.swapaxes(1, 2) if size > 1 else _dots(lines[:, 0])[:, None, None]
        found = stretch(hats, pulls := np.einsum("bij,bj->bi", lines, scores), self._with_one)
        stretched = [scores + _combined(lines, each) for each in found.values[: len(self.powers)]]
        left_out = residuals + pulls + _combined(hats, found.values[-1])
        along = (lines.reshape(count * size, held) @ self.directions).reshape(count, size, -1)
        shares = np.einsum("bij,bij->bj", along, along), np.square(_combined(along, units))
        levels = np.einsum("bi,bi->b", units, left_out), _dots(units)
        lost = _combined(lines[found.blocks], found.vectors)
        moments = _moments_of_lines(lines.reshape(count * size, held) @ self.axes, units, copies)
        return self._summed(stretched, found, lost, shares, moments, levels, copies)

    def of_products(self, products: np.ndarray) -> Meat:
        """For each cluster, the cross-product of [Z, o] with [Z, o, e]."""
        hats, scores = products[:, :-1, :-2], products[:, :-1, -1]
        found = stretch(hats, scores, self._with_one)
        stretched = [scores + _combined(hats, each) for each in found.values]
        own = np.einsum("ij,bij->bj", self.directions, hats @ self.directions)
        shares = own, np.square(products[:, :-1, -2] @ self.directions)
        lost = found.vectors * np.sqrt(found.leverages)[:, None]
        shifts = products[:, -1, -1] + np.einsum("bi,bi->b", products[:, -1, :-2], stretched[-1])
        levels = shifts, products[:, -1, -2]
        turned, u = self.axes.T @ hats @ self.axes, products[:, :-1, -2] @ self.axes
        flat = np.vstack(turned)
        moments = _moments(flat.T @ flat, u, _combined(turned, u), u)
        stretched = stretched[: len(self.powers)]
        return self._summed(stretched, found, lost, shares, moments, levels, None)

    @property
    def _with_one(self) -> tuple[float, ...]:
        """That power gives the residuals of a fit without the cluster."""
        return (*dict.fromkeys([*self.powers, 1.0]),)

    def _summed(
        self,
        scores: list[np.ndarray],
        found: Stretch,
        lost: np.ndarray,
        shares: tuple[np.ndarray, np.ndarray],
        moments: np.ndarray,
        levels: tuple[np.ndarray, np.ndarray],
        copies: np.ndarray | None,
    ) -> Meat:
        (a, b), (shift, weight) = shares, levels
        lost = lost * np.sqrt(found.shares)[:, None]
        np.subtract.at(a, found.blocks, np.square(lost @ self.directions))
        times = np.ones(len(a)) if copies is None else copies
        if copies is not None:
            roots = np.sqrt(copies)[:, None]
            scores, lost = [each * roots for each in scores], lost * roots[found.blocks]
        return Meat(
            np.array([each.T @ each for each in scores]),
            lost.T @ lost,
            np.array([times @ each for each in (a, b, a * a, a * b, b * b)]),
            moments,
            np.array([shift**2, weight, weight**2, weight**3]) @ times,
        )


def products_of(lines: np.ndarray, residuals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """What some lines of one cluster add to its entry for `Squarer.of_products`."""
    products, ends = np.empty(np.add(lines.shape[1], (1, 2))), np.array([units, residuals]).T
    products[:-1, :-2], products[:-1, -2:] = lines.T @ lines, lines.T @ ends
    products[-1, :-2], products[-1, -2:] = products[:-1, -2], units @ ends
    return products


def _moments_of_lines(flat: np.ndarray, units: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    """From the lines along the axes."""
    lines = flat.reshape(*units.shape, flat.shape[1])
    times = np.ones((len(lines), 1)) if copies is None else copies[:, None]
    if units.shape[1] == 1:  # each is then a weighted cross-product
        lengths, weights = _dots(flat)[:, None], units**2
        factors = weights, lengths, lengths * weights, lengths * weights**2
        return np.array([(root := flat * np.sqrt(times * each)).T @ root for each in factors])
    u, pulled = _combined(lines, units), lines @ lines.swapaxes(1, 2) @ lines
    squares = flat.T @ (pulled * times[..., None]).reshape(flat.shape)
    return _moments(squares, u, _combined(pulled, units), times * u)


def _moments(squares: np.ndarray, u: np.ndarray, hu: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.array([u.T @ counted, squares, hu.T @ counted, (u.T * _dots(u)) @ counted])


def _combined(lines: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    return np.einsum("bij,bi->bj", lines, amounts)


def _dots(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
