"""Each effect's basis and penalties, and how it adapts.

The contract is in `base` and `roles`, and `registry` and `smooth` name the effects for formulas.
`spline`, `thin_plate`, `tensor`, `fourier`, `random_effect`, `factor_smooth`, `wavelet` and
`network` hold the effects. A module whose name begins with one of those serves that effect, and the
rest serve several.
"""
