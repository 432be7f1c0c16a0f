"""Special functions in the forms that keep likelihoods accurate at large arguments."""

import math

from nept_gam.backends import Array, Backend

LOG_2PI = math.log(2 * math.pi)

# Stirling's series is the sum of these times 1/x, 1/x³, …; it is good to 1e-14 from _LARGE on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_LARGE = 10


def _stirling_series(x: Array, order: int) -> Array:
    """The derivative of the given order of Stirling's series."""
    inverse = 1 / x
    square = inverse * inverse
    total: Array = 0.0
    for k in reversed(range(len(_STIRLING))):
        total *= square
        total += _STIRLING[k] * (-1) ** order * math.perm(2 * k + order, order)
    for _ in range(order + 1):
        total *= inverse
    return total


def trigamma(x: Array) -> Array:
    """ψ′(x) for x > 0, several times faster than `polygamma`."""
    far = x + _LARGE
    total = _stirling_series(far, 2) + (1 + 0.5 / far) / far
    for step in range(_LARGE):
        total += 1 / (x + step) ** 2
    return total


def tetragamma(x: Array) -> Array:
    """ψ″(x) for x > 0."""
    far = x + _LARGE
    total = _stirling_series(far, 3) - (1 + 1 / far) / far**2
    for step in range(_LARGE):
        near = x + step
        total -= 2 / (near * near * near)
    return total


def stirling_error(x: Array, backend: Backend, order: int = 0) -> Array:
    """δ(x) = log Γ(x) − (x − ½) log x + x − ½ log 2π, or one of its first three derivatives."""
    xp = backend.xp
    near = xp.minimum(x, _LARGE)
    if order == 0:
        direct = backend.special.gammaln(near) - (near - 0.5) * xp.log(near) + near - LOG_2PI / 2
    elif order == 1:
        direct = backend.special.digamma(near) - xp.log(near) + 0.5 / near
    elif order == 2:
        direct = trigamma(near) - (1 + 0.5 / near) / near
    else:
        direct = tetragamma(near) + (1 + 1 / near) / (near * near)
    return xp.where(x < _LARGE, direct, _stirling_series(xp.maximum(x, _LARGE), order))


def poisson_peak(count: Array, backend: Backend) -> Array:
    """The log of the Poisson probability of `count` when that is also the mean."""
    xp = backend.xp
    safe = xp.where(count > 0, count, 1.0)
    return xp.where(count > 0, -stirling_error(safe, backend) - (xp.log(safe) + LOG_2PI) / 2, 0.0)


def log_ratio(a: Array, b: Array, gap: Array, backend: Backend) -> Array:
    """log(a / b) given `gap` = a − b, accurate whether the two are close or far apart."""
    xp = backend.xp
    return xp.copysign(xp.log1p(xp.abs(gap) / xp.minimum(a, b)), gap)
