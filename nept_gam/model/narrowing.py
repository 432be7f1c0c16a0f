"""What shapes take from the covariance and the edf.

The inequalities that bind in one fit would leave a flat stretch no band at all, and would change
in jumps. So errors are drawn about the fit, and each draw is moved to the nearest curve that has
the shape. What is left of the errors in each direction is what the covariance keeps.
"""

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.design.shapes import TermShape, term_shapes
from nept_gam.design.terms import Design
from nept_gam.numerics.cone import Cone
from nept_gam.numerics.lapack import symmetric_eigen
from nept_gam.solvers.factorisation import Factorisation

_PAIRS = 24  # of opposite draws, and one for each of few coefficients; errors are good to about 3%
_FEW_COEFFICIENTS = 64  # a draw then costs under a millisecond
_LEAST_KEPT = 1e-4  # of a variance, so that the precision is finite
_UNSEEN_LOSS = 1e-9  # likewise; any less is rounding


def narrowing(
    design: Design, beta: np.ndarray, inverse: np.ndarray, scale: float
) -> np.ndarray | None:
    """W, such that the shapes tell as much as rows with the cross-product W W' would."""
    parts = []
    for shape in term_shapes(design):
        own = _of_term(shape, beta[shape.span] / np.sqrt(scale), inverse[shape.span, shape.span])
        parts.append(np.pad(own, [(shape.span.start, len(inverse) - shape.span.stop), (0, 0)]))
    return np.hstack(parts) if any(part.size for part in parts) else None


def _of_term(shape: TermShape, beta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    cone = Cone.of(shape.inequalities, covariance)
    shares, directions = symmetric_eigen(_kept(cone, cone.inverse_root @ beta, shape.to_effect))
    lost = shares < 1 - _UNSEEN_LOSS
    precisions = 1 / np.maximum(shares[lost], _LEAST_KEPT) - 1
    return cone.inverse_root.T @ directions[:, lost] * np.sqrt(precisions)


def _kept(cone: Cone, centre: np.ndarray, to_effect: np.ndarray) -> np.ndarray:
    """The second moments of what is left of errors of unit covariance.

    That takes more draws than coefficients. Of many, it is instead the mean projection on the
    faces that the draws end on, which has about the same expectation.
    """
    rng, size = np.random.default_rng(0), len(to_effect)
    draws = rng.standard_normal((_PAIRS + size * (is_small := size <= _FEW_COEFFICIENTS), size))
    if is_small:  # their own covariance is then exact, so a shape that never binds changes nothing
        draws = np.sqrt(len(draws)) * np.linalg.qr(draws)[0]
    # They are for the effect's own coefficients, which no sign of an eigenvector can turn.
    left, _, right = np.linalg.svd(to_effect @ cone.root, full_matrices=False)
    errors = np.vstack([draws, -draws]) @ left @ right
    pushes = cone.pushes(centre + errors)
    if is_small:
        errors += pushes @ cone.normals
        return errors.T @ errors / len(errors)
    faces = np.hstack([cone.across(each > 0) for each in pushes])
    return np.eye(len(centre)) - faces @ faces.T / len(errors)


def lost_edf(root: np.ndarray, factor: Factorisation, gram: Gram) -> np.ndarray:
    """What each column's edf loses to W W', where W is `root`."""
    pulled = factor.solve(np.pad(root, [(0, len(gram.diagonal) - len(root)), (0, 0)]))
    inner = np.eye(root.shape[1]) + root.T @ pulled[: len(root)]
    return np.einsum("ij,ji->i", pulled, np.linalg.solve(inner, gram.times(pulled).T))
