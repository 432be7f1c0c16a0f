"""Families with parameter values, and data drawn from them."""

from dataclasses import replace

import numpy as np

from nept_gam import families
from nept_gam.backends import HOST

DEFAULT_LINKS = [
    families.Gaussian(),
    families.Binomial(),
    families.Poisson(),
    families.Gamma(),
    families.InverseGaussian(),
    families.QuasiPoisson(),
    families.QuasiBinomial(),
    families.NegativeBinomial().with_parameters([0.7]),
    families.Tweedie().with_parameters([-0.4]),
    families.Beta().with_parameters([2.0]),
    families.StudentT().with_parameters([0.5, -0.7]),
]
ALL_LINKS = [replace(family, link=link) for family in DEFAULT_LINKS for link in family.links]


def label(family):
    return f"{family.name}-{family.link.name}"


def draw(family, n=60):
    """y, eta, whole weights and a scale."""
    rng = np.random.default_rng(0)
    is_share = family.mean_range[1] <= 1
    mu = rng.uniform(0.1, 0.9, n) if is_share else rng.uniform(0.5, 4, n)
    w = rng.integers(1, 6, n).astype(float)
    scale = 1.0 if family.scale_known else 0.7
    return family.sample(mu, w, scale, rng), family.link(mu, HOST), w, scale
