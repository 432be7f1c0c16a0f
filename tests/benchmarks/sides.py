"""How each package is called."""

from dataclasses import replace

from tests.benchmarks.case import OURS, Side

_R_FITTED = "fitted(result)[seq_len(nrow(sample))]"


def ours(formula: str, family: str = "gaussian", options: str = "", then: str = "") -> Side:
    """`then` is a method call that is timed with the fit."""
    arguments = f"{formula!r}, data, family={family!r}, device='cpu', {options}".rstrip(", ")
    call = f"nept_gam.fit({arguments})"
    timed = f"(model := {call}, model.{then})[0]" if then else call
    return Side(OURS, "python", OURS, timed, "import nept_gam", fitted="result.predict(sample)")


def gam(formula: str, family: str = "gaussian()", options: str = 'method="REML"') -> Side:
    return _mgcv("gam", f"gam({formula}, family={family}, data=data, {options})")


def bam(formula: str, family: str = "gaussian()", options: str = "") -> Side:
    arguments = f"{formula}, family={family}, data=data, discrete=TRUE, nthreads=threads, {options}"
    return _mgcv("bam", f"bam({arguments.rstrip(', ')})")


def _mgcv(name: str, timed: str) -> Side:
    # mgcv's own threads and a threaded BLAS would compete for the same cores.
    return Side(name, "r", "mgcv", timed, "library(mgcv)", fitted=_R_FITTED, blas_threads=False)


def qgam(formula: str, tau: float, discrete: bool = False) -> Side:
    options = f"qu={tau}, discrete={str(discrete).upper()}, control=list(progress=FALSE)"
    name, timed = "qgam" + ", discrete" * discrete, f"qgam({formula}, data, {options})"
    return Side(name, "r", "qgam", timed, "library(qgam)", fitted=_R_FITTED, blas_threads=False)


def lmer(formula: str) -> Side:
    timed = f"lmer({formula}, data, control=lmerControl(calc.derivs=FALSE))"
    return Side("lme4", "r", "lme4", timed, "library(lme4)", fitted=_R_FITTED, blas_threads=False)


def gamrs(terms: str, family: str = "gaussian", method: str = "REML") -> Side:
    """With one BLAS thread, which is gamrs's default."""
    setup = (
        "from gamrs import CrTerm, Gam, ReTerm\n"
        "X = data.drop(columns=['y', 'mu'])\n"
        "X = X.assign(**{name: X[name].cat.codes for name in X.select_dtypes('category')})"
    )
    timed = f"Gam(terms={terms}, family={family!r}, method={method!r}).fit(X, data.y)"
    fitted = "result.predict(X.iloc[: len(sample)], scale='response')"
    name = f"gamrs {method}"
    return Side(name, "peers", "gamrs", timed, setup, fitted=fitted, blas_threads=False)


def gpboost(groups: list[str], numbers: list[str]) -> Side:
    """Random intercepts beside linear terms, with GPBoost's defaults."""
    setup = (
        "import numpy as np\nfrom gpboost import GPModel\n"
        f"groups = np.column_stack([data[name].cat.codes for name in {groups!r}])\n"
        f"X = np.column_stack([np.ones(len(data)), data[{numbers!r}]])"
    )
    model = "GPModel(group_data=groups, num_parallel_threads=threads)"
    timed = f"(model := {model}, model.fit(y=data.y.to_numpy(), X=X))[0]"
    fitted = "result.predict(group_data_pred=groups[: len(sample)], X_pred=X[: len(sample)])['mu']"
    figures = "result.get_cov_pars().to_numpy().ravel()[1:]"
    return Side("GPBoost", "peers", "gpboost", timed, setup, fitted=fitted, figures=figures)


def tam(formula: str) -> Side:
    timed = f"StaticTAM(formula={formula!r}).auto_fit(data, criterion='reml')"
    fitted = "result.predict(sample)['Estimatedy']"
    setup = "from tam import StaticTAM"
    return Side("TAM", "peers", "tam-ml", timed, setup, fitted=fitted, fallback_share=0.25)


def threaded(side: Side) -> Side:
    """The same call with the cores given to BLAS."""
    timed = side.timed.replace("nthreads=threads", "nthreads=1")
    return replace(side, name=f"{side.name}, threaded BLAS", timed=timed, blas_threads=True)


def method(fit: Side, timed: str, setup: str = "", name: str = "") -> Side:
    """Time something done with the `model` that `fit` gives."""
    if fit.runtime == "r":
        fitting, reset, name = f"model <- {fit.timed}", "", name or "mgcv"
    else:
        # A model keeps what it has worked out, so each run starts from an untouched copy.
        fitting, reset = f"import copy\nuntouched = {fit.timed}", "model = copy.deepcopy(untouched)"
    return replace(
        fit,
        name=name or fit.name,
        timed=timed,
        setup=f"{fit.setup}\n{fitting}",
        reset=f"{reset}\n{setup}",
        fitted="",
    )
