"""The only classes that a saved model may hold, under names that never change."""

from dataclasses import dataclass, field

from nept_gam.data import RowCounts, Schema, Variable
from nept_gam.data.group_keys import GroupKeys
from nept_gam.design import profile
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.coupling import Coupling
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.filling import Filler
from nept_gam.design.kept_sums import KeptSums, WideSums
from nept_gam.design.low_rank import LowRank, SparseInverse
from nept_gam.design.parametric import Parametric, ParametricTerm
from nept_gam.design.terms import Addition, Design, Term
from nept_gam.domain import Domain, Extent, Holes, Relations
from nept_gam.domain.runs import ExtentAxis
from nept_gam.effects.continued import Continued
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.distributed_lag import DistributedLag
from nept_gam.effects.factor_smooth import FactorSmooth, ZeroSumSmooth
from nept_gam.effects.fourier import Fourier
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.margin import Margin
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.matern import Matern
from nept_gam.effects.network import Network
from nept_gam.effects.network_inputs import FactorInput, NumericInput
from nept_gam.effects.network_layers import Layers
from nept_gam.effects.period import Cycle
from nept_gam.effects.radial import Recipe
from nept_gam.effects.radial_kernels import CorrelationKernel, Power, Spherical
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.shaped_spline import ShapedSpline, ShapeSpace
from nept_gam.effects.shaped_tensor import ShapedTensor
from nept_gam.effects.sphere import Sphere
from nept_gam.effects.spline import CubicSpline, CyclicSpline, PSpline
from nept_gam.effects.spline_adaptive import AdaptiveSpline
from nept_gam.effects.spline_spaces import (
    CubicSpace,
    CyclicDifferenceSpace,
    DerivativeSpace,
    DifferenceSpace,
)
from nept_gam.effects.spline_variants import (
    BSpline,
    CyclicPSpline,
    ShrunkSpline,
    TwicePenalisedSpline,
)
from nept_gam.effects.tensor import Tensor, TensorInteraction
from nept_gam.effects.tensor_anova import AnovaTensor
from nept_gam.effects.thin_plate import Duchon, Kriging, ShrunkThinPlate, ThinPlate
from nept_gam.effects.warp import Warp
from nept_gam.effects.wavelet import Wavelet
from nept_gam.families.conditional import Conditional
from nept_gam.families.cox import Baseline
from nept_gam.families.deviation import HalfNormal
from nept_gam.families.outcome import Outcome
from nept_gam.families.registry import BUILT_IN as BUILT_IN_FAMILIES
from nept_gam.fitting.peak import Peak
from nept_gam.formula import Expression
from nept_gam.formula.surv import Surv
from nept_gam.inference.beside_networks import MovedFigures
from nept_gam.inference.statistics import Statistics
from nept_gam.inference.support import Support
from nept_gam.model.adjustment import Adjustment, Sampling
from nept_gam.model.conformal import ConformalScores, Tail
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.model.posterior import Posterior
from nept_gam.model.series import Correlation, Series
from nept_gam.model.survival import HazardSlopes, SurvivalFigures
from nept_gam.model.tally import Tally
from nept_gam.numerics.sparse_cholesky import SparseCholesky
from nept_gam.series.history import History, Memory
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Clock
from nept_gam.solvers.covariance import DenseCovariance
from nept_gam.solvers.low_rank_covariance import LowRankCovariance, TermFigures
from nept_gam.solvers.shares import Shares
from nept_gam.tracking.beliefs import Beliefs, Rule
from nept_gam.tracking.plan import Plan
from nept_gam.tracking.stream import Stream


@dataclass(frozen=True, eq=False)
class Saved:
    """A model without its rows."""

    fitted: Fitted
    statistics: Statistics
    supports: dict[str, Support]  # by term label
    scale_part: "Saved | None" = None  # held here, and not in `fitted` as well
    moved: MovedFigures = field(default_factory=MovedFigures)
    others: tuple["Saved", ...] = ()  # the later predictors of a joint family
    joint: Joint | None = None
    survival: SurvivalFigures | None = None
    hazard_slopes: HazardSlopes | None = None


@dataclass(frozen=True, eq=False)
class SavedTracker:
    model: Saved
    stream: Stream


@dataclass(frozen=True, eq=False)
class SavedGroups:
    """Each tuple has an entry for each group."""

    keys: GroupKeys
    members: tuple[Saved | SavedTracker | None, ...]
    failures: tuple[str | None, ...]
    warnings: tuple[tuple[str, ...], ...]


CLASSES: dict[str, type] = {
    "model": Saved,
    "fit": Fitted,
    "row_counts": RowCounts,
    "posterior": Posterior,
    "adjustment": Adjustment,
    "sampling": Sampling,
    "shares": Shares,
    "dense_covariance": DenseCovariance,
    "low_rank_covariance": LowRankCovariance,
    "term_figures": TermFigures,
    "low_rank": LowRank,
    "sparse_inverse": SparseInverse,
    "sparse_cholesky": SparseCholesky,
    "coupling": Coupling,
    "statistics": Statistics,
    "support": Support,
    "domain": Domain,
    "extent": Extent,
    "extent_axis": ExtentAxis,
    "relations": Relations,
    "holes": Holes,
    "series": Series,
    "clock": Clock,
    "history": History,
    "memory": Memory,
    "correlation": Correlation,
    "groups": SavedGroups,
    "group_keys": GroupKeys,
    "tracker": SavedTracker,
    "tracker_stream": Stream,
    "tracker_plan": Plan,
    "tracker_beliefs": Beliefs,
    "tracker_rule": Rule,
    "autoregression": Autoregression,
    "schema": Schema,
    "variable": Variable,
    "expression": Expression,
    "design": Design,
    "addition": Addition,
    "moved_figures": MovedFigures,
    "direct_links": DirectLinks,
    "profile": profile.Profile,
    "profile_polynomials": profile.Polynomials,
    "profile_harmonics": profile.Harmonics,
    "profile_levels": profile.Levels,
    "profile_lines": profile.Lines,
    "term": Term,
    "block": Block,
    "filler": Filler,
    "mixing": ColumnMap,
    "parametric": Parametric,
    "parametric_term": ParametricTerm,
    "cubic_spline": CubicSpline,
    "p_spline": PSpline,
    "cyclic_spline": CyclicSpline,
    "shrunk_spline": ShrunkSpline,
    "b_spline": BSpline,
    "twice_penalised_spline": TwicePenalisedSpline,
    "cyclic_p_spline": CyclicPSpline,
    "adaptive_spline": AdaptiveSpline,
    "derivative_space": DerivativeSpace,
    "cyclic_difference_space": CyclicDifferenceSpace,
    "cubic_space": CubicSpace,
    "difference_space": DifferenceSpace,
    "shaped_spline": ShapedSpline,
    "shaped_tensor": ShapedTensor,
    "shape_space": ShapeSpace,
    "warp": Warp,
    "cycle": Cycle,
    "thin_plate": ThinPlate,
    "shrunk_thin_plate": ShrunkThinPlate,
    "duchon": Duchon,
    "kriging": Kriging,
    "sphere": Sphere,
    "radial_recipe": Recipe,
    "power_kernel": Power,
    "correlation_kernel": CorrelationKernel,
    "spherical_kernel": Spherical,
    "random_effect": RandomEffect,
    "correlated_effect": CorrelatedEffect,
    "markov_field": MarkovField,
    "factor_smooth": FactorSmooth,
    "zero_sum_smooth": ZeroSumSmooth,
    "tensor": Tensor,
    "tensor_interaction": TensorInteraction,
    "anova_tensor": AnovaTensor,
    "margin": Margin,
    "distributed_lag": DistributedLag,
    "fourier": Fourier,
    "wavelet": Wavelet,
    "input_map": InputMap,
    "matern": Matern,
    "network": Network,
    "network_layers": Layers,
    "network_number": NumericInput,
    "network_factor": FactorInput,
    **BUILT_IN_FAMILIES,
    "half_normal": HalfNormal,
    "conditional": Conditional,
    "joint": Joint,
    "surv": Surv,
    "outcome": Outcome,
    "baseline": Baseline,
    "kept_sums": KeptSums,
    "wide_sums": WideSums,
    "tally": Tally,
    "peak": Peak,
    "continued": Continued,
    "conformal_scores": ConformalScores,
    "conformal_tail": Tail,
    "survival_figures": SurvivalFigures,
    "hazard_slopes": HazardSlopes,
}
