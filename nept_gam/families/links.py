"""Link functions: the map from the mean μ to the linear predictor η, and back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from nept_gam.backends import Array, Backend


@dataclass(frozen=True, repr=False)
class Link(ABC):
    name: ClassVar[str]
    needs_positive_eta: ClassVar[bool] = False
    is_unitless: ClassVar[bool] = False  # every η is valid, and a step of 1 is always moderate

    def __repr__(self) -> str:
        return repr(self.name)

    @abstractmethod
    def __call__(self, mu: Array, backend: Backend) -> Array:
        """η."""

    @abstractmethod
    def inverse(self, eta: Array, backend: Backend) -> Array:
        """μ."""

    @abstractmethod
    def slope(self, eta: Array, backend: Backend) -> Array:
        """dμ/dη."""

    @abstractmethod
    def bend(self, eta: Array, backend: Backend) -> tuple[Array | float, Array | float]:
        """The first two derivatives of log |dμ/dη|, which stay finite where the slope vanishes."""

    def derivatives(self, eta: Array, backend: Backend) -> Iterator[Array]:
        """μ and its first three derivatives, as `Jet.through` takes them."""
        yield self.inverse(eta, backend)
        yield (slope := self.slope(eta, backend))
        first, second = self.bend(eta, backend)
        yield slope * first
        yield slope * (first * first + second)

    def log_tails(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        """log μ and log(1 − μ), for a mean that is a probability."""
        mu = self.inverse(eta, backend)
        return backend.xp.log(mu), backend.xp.log1p(-mu)

    def hazards(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        """The slope over μ and over 1 − μ, for a mean that is a probability."""
        mu, slope = self.inverse(eta, backend), self.slope(eta, backend)
        return slope / mu, slope / (1 - mu)


class Identity(Link):
    name = "identity"

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return mu

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return eta

    def slope(self, eta: Array, backend: Backend) -> Array:
        return backend.xp.ones_like(eta)

    def bend(self, eta: Array, backend: Backend) -> tuple[float, float]:
        return 0.0, 0.0


class Log(Link):
    name = "log"
    is_unitless = True

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.xp.log(mu)

    def inverse(self, eta: Array, backend: Backend) -> Array:
        # Within these limits μ is finite and its square is above zero.
        return backend.xp.exp(backend.xp.clip(eta, -345.0, 709.0))

    def slope(self, eta: Array, backend: Backend) -> Array:
        return self.inverse(eta, backend)

    def bend(self, eta: Array, backend: Backend) -> tuple[float, float]:
        return 1.0, 0.0


class _Power(Link):
    """μ = η to the power `exponent`."""

    exponent: ClassVar[float]
    needs_positive_eta = True

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return mu ** (1 / self.exponent)

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return eta**self.exponent

    def slope(self, eta: Array, backend: Backend) -> Array:
        return self.exponent * eta ** (self.exponent - 1)

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        first = (self.exponent - 1) / eta
        return first, -first / eta


class Inverse(_Power):
    name = "inverse"
    exponent = -1.0
    needs_positive_eta = False


class Sqrt(_Power):
    name = "sqrt"
    exponent = 2.0


class InverseSquared(_Power):
    name = "inverse_squared"
    exponent = -0.5


class _Symmetric(Link):
    """The quantile function of a distribution that is symmetric about zero."""

    is_unitless = True

    def log_tails(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return self._log_mean(eta, backend), self._log_mean(-eta, backend)

    def hazards(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return self._hazard(eta, backend), self._hazard(-eta, backend)

    def _log_mean(self, eta: Array, backend: Backend) -> Array:
        return backend.xp.log(self.inverse(eta, backend))

    def _hazard(self, eta: Array, backend: Backend) -> Array:
        return self.slope(eta, backend) / self.inverse(eta, backend)


class Logit(_Symmetric):
    name = "logit"

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.special.logit(mu)

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return backend.special.expit(eta)

    def slope(self, eta: Array, backend: Backend) -> Array:
        odds = backend.xp.exp(-backend.xp.abs(eta))
        return odds / (1 + odds) ** 2

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return -backend.xp.tanh(eta / 2), -2 * self.slope(eta, backend)

    def _log_mean(self, eta: Array, backend: Backend) -> Array:
        xp = backend.xp
        return xp.minimum(eta, 0.0) - xp.log1p(xp.exp(-xp.abs(eta)))

    def _hazard(self, eta: Array, backend: Backend) -> Array:
        return backend.special.expit(-eta)


class Probit(_Symmetric):
    name = "probit"

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.special.ndtri(mu)

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return backend.special.ndtr(eta)

    def slope(self, eta: Array, backend: Backend) -> Array:
        return backend.xp.exp(-0.5 * eta * eta) / math.sqrt(2 * math.pi)

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, float]:
        return -eta, -1.0

    def _log_mean(self, eta: Array, backend: Backend) -> Array:
        return backend.special.log_ndtr(eta)

    def _hazard(self, eta: Array, backend: Backend) -> Array:
        return math.sqrt(2 / math.pi) / backend.special.erfcx(eta / -math.sqrt(2))


class Cauchit(_Symmetric):
    name = "cauchit"

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.xp.tan(math.pi * (mu - 0.5))

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return backend.xp.arctan2(1.0, -eta) / math.pi

    def slope(self, eta: Array, backend: Backend) -> Array:
        return 1 / (math.pi * (1 + eta * eta))

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        spread = 1 + eta * eta
        return -2 * eta / spread, 2 * (spread - 2) / spread**2


class Cloglog(Link):
    name = "cloglog"
    is_unitless = True

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.xp.log(-backend.xp.log1p(-mu))

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return -backend.xp.expm1(-self._rate(eta, backend))

    def slope(self, eta: Array, backend: Backend) -> Array:
        rate = self._rate(eta, backend)
        return rate * backend.xp.exp(-rate)

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        rate = self._rate(eta, backend)
        return 1 - rate, -rate

    def log_tails(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return backend.xp.log(self.inverse(eta, backend)), -self._rate(eta, backend)

    def hazards(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return self.slope(eta, backend) / self.inverse(eta, backend), self._rate(eta, backend)

    def _rate(self, eta: Array, backend: Backend) -> Array:
        # Past the upper limit, 1 − rate + rate would no longer be 1.
        return backend.xp.exp(backend.xp.clip(eta, -700.0, 36.0))


class ShapeLogit(Link):
    """The logit of a value's place between −1 and ½, for the shape of an extreme value."""

    name = "shape_logit"
    is_unitless = True

    def __call__(self, mu: Array, backend: Backend) -> Array:
        return backend.special.logit((mu + 1) / 1.5)

    def inverse(self, eta: Array, backend: Backend) -> Array:
        return 1.5 * backend.special.expit(eta) - 1

    def slope(self, eta: Array, backend: Backend) -> Array:
        return 1.5 * Logit().slope(eta, backend)

    def bend(self, eta: Array, backend: Backend) -> tuple[Array, Array]:
        return Logit().bend(eta, backend)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Identity(),
        Log(),
        Logit(),
        Probit(),
        Cloglog(),
        Cauchit(),
        Inverse(),
        Sqrt(),
        InverseSquared(),
        ShapeLogit(),
    )
}
