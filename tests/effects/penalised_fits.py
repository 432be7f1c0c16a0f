"""Plain dense fits of one effect, to judge its basis and penalties by."""

import numpy as np
from scipy.optimize import minimize


def penalty_matrices(effect):
    return [np.diag(each) if each.ndim == 1 else each for each in effect.penalties]


def fit_at(effect, columns, y, sp):
    X = effect.basis(columns)
    S = sum(each * value for each, value in zip(penalty_matrices(effect), sp, strict=False))
    return X @ np.linalg.solve(X.T @ X + S, X.T @ y)


def fit_by_reml(effect, columns, y):
    """Fitted values, with an intercept added if the effect is not centred."""
    form, X = effect.diagonal_form(), effect.basis(columns)
    X, diagonals = X if form.rotation is None else X @ form.rotation, form.diagonals
    if not effect.centred:
        X, diagonals = np.column_stack([np.ones(len(y)), X]), np.pad(diagonals, ((0, 0), (1, 0)))
    gram, penalised = X.T @ X, diagonals.any(axis=0)

    def solve(log_sp):
        S = np.exp(log_sp) @ diagonals
        beta = np.linalg.solve(gram + np.diag(S), X.T @ y)
        squares = ((y - X @ beta) ** 2).sum() + S @ beta**2
        score = (len(y) - (~penalised).sum()) * np.log(squares) - np.log(S[penalised]).sum()
        return score + np.linalg.slogdet(gram + np.diag(S))[1], X @ beta

    starts = [np.full(len(diagonals), value) for value in range(-12, 13, 3)]
    start = min(starts, key=lambda each: solve(each)[0])
    best = minimize(lambda each: solve(each)[0], start, bounds=[(-25, 25)] * len(start))
    return solve(best.x)[1]
