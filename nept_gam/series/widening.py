"""How far forecast errors outgrow what an autoregression with too few lags expects.

The error h steps ahead is Σ ψ[j] e[t - j] over j < h, for the impulse response ψ and innovations e.
If these are still correlated it varies more than Σ ψ², although one step ahead all looks well.
"""

import numpy as np
import scipy.fft

from nept_gam.series.correlogram import Correlogram
from nept_gam.series.process import Autoregression

_HORIZONS = 60  # on a log scale, between which the growth is interpolated
_CHANCE = 3.0  # standard errors


def widening(process: Autoregression, correlogram: Correlogram, whitened: np.ndarray) -> np.ndarray:
    """Factors of at least 1 on the errors' variance 1, 2, … steps ahead; 1 within chance."""
    most, response = correlogram.most, process.impulse_response(correlogram.most)
    horizons = np.unique(np.geomspace(1, most, _HORIZONS).round())
    spectra = scipy.fft.rfft(response * (np.arange(most) < horizons[:, None]), 2 * most)
    overlaps = scipy.fft.irfft(np.abs(spectra) ** 2)[:, :most]
    weights = 2 * overlaps[:, 1:] / overlaps[:, :1]
    excess = np.log1p((weights @ correlogram.of(whitened)[1:most]).clip(0))
    chance = _CHANCE**2 * weights**2 @ (1 / correlogram.pairs[1:most])
    # Breiman's garrote: nothing within chance, and nearly all of an excess far beyond it.
    excess = (excess**2 - chance).clip(0) / excess.clip(1e-9)
    expected = np.cumsum(response**2) / process.variance
    shares = expected * np.exp(np.interp(np.arange(1, most + 1), horizons, excess))
    # Short of the errors' whole variance, a later forecast is never the surer one.
    return np.maximum(shares, np.maximum.accumulate(shares).clip(max=1)) / expected
