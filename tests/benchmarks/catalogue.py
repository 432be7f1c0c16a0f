"""Every speed case, by group. To add one, yield a `Case` from a group's function."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks import datasets
from tests.benchmarks.case import (
    Case,
    faster,
    figures_agree,
    over_share_of_limit,
    rmse_at_most,
    under_gb,
    under_seconds,
)
from tests.benchmarks.sides import bam, gam, gamrs, gpboost, lmer, method, ours, qgam, tam, threaded
from tests.benchmarks.workloads import MIXED, SPLINES, mixed, splines

MILLION = 1_000_000


def _smooths(count: int, options: str) -> str:
    return "y ~ " + " + ".join(f"s(x{j + 1}, {options})" for j in range(count))


_R_SPLINES = _smooths(4, 'bs="ps", k=20')
_GAMRS_SPLINES = "[CrTerm(name, k=20) for name in X]"
_EIGHT = [f"x{j + 1}" for j in range(8)]
_eight_inputs = partial(datasets.many_inputs, count=8)


def headline() -> Iterator[Case]:
    yield from _spline_fits()
    yield from _neural_fits()
    yield _flights()
    yield from _predictions()
    yield from _first_runs()


def _spline_fits() -> Iterator[Case]:
    sides = [ours(SPLINES), bam(_R_SPLINES), gamrs(_GAMRS_SPLINES)]
    sides.append(gamrs(_GAMRS_SPLINES, method="fREML"))
    title = "Four splines"
    yield Case("splines-1m", title, splines, MILLION, [*sides, threaded(sides[-1])], [faster(10)])
    yield Case("splines-10k", title, splines, 10_000, sides, [faster(1, "gamrs")])
    yield Case("splines-1k", title, splines, 1000, sides, [faster(1, "gamrs")])
    for family in ("poisson", "binomial"):
        sides = [ours(SPLINES, family), bam(_R_SPLINES, f"{family}()")]
        sides.append(gamrs(_GAMRS_SPLINES, family, "fREML"))
        data = partial(splines, family=family)
        yield Case(f"{family}-1m", f"{title}, {family}", data, MILLION, sides, [faster(5)])
    sides = [ours(SPLINES), replace(ours(SPLINES), name="itself", share=0.1)]
    linear = faster(10 / 11, text="11 times the time of a tenth")
    yield Case("splines-10m", title, splines, 10 * MILLION, sides, [linear])


def _neural_fits() -> Iterator[Case]:
    network = "n_hidden_layers=3, n_neurons=512"
    sides = [
        ours(MIXED),
        tam(f"y ~ s(x1, k=20) + w(x2) + n(x3, others='x4', {network}, act='cos')"),
    ]
    # mgcv has no wavelet or neural term. Its nearest model is the yardstick for accuracy alone.
    nearest = bam('y ~ s(x1, bs="ps", k=20) + s(x2, bs="ps", k=100) + te(x3, x4, k=12)')
    sides.append(replace(nearest, rival=False))
    title = "Spline, wavelet and network"
    targets = [faster(100, "TAM"), under_gb(1), rmse_at_most(0.6, "bam")]
    yield Case("mixed-1m", title, mixed, MILLION, sides, targets, peer_limit=200)
    yield Case("mixed-2k", title, mixed, 2000, sides, [faster(2, "TAM")])
    theirs = tam(f"y ~ n(x1, others='{'|'.join(_EIGHT[1:])}', {network}, act='relu')")
    sides = [
        ours(f'y ~ nn({", ".join(_EIGHT)}, layers=3, width=512, act="relu", scale=1)'),
        theirs,
    ]
    # Three layers, and one triangle of Φ'Φ.
    operations = 2 * (8 * 512 + 2 * 512**2) + 512 * 513
    targets = [faster(5, "TAM"), over_share_of_limit(0.6)]
    title = "3 × 512 relu network on 8 inputs"
    yield Case(
        "relu-1m",
        title,
        _eight_inputs,
        MILLION,
        sides,
        targets,
        peer_limit=200,
        operations=operations,
    )


def _flights() -> Case:
    formula = (
        'y ~ carrier + origin + s(time, by=origin, bs="cr", k=10) + s(day, bs="cr", k=30)'
        ' + te(distance, time, k=c(6, 6)) + s(dest, bs="re")'
    )
    sides = [ours(formula), bam(formula)]
    return Case("flights", "Flight delays", datasets.flights, 327_346, sides, [faster(5)])


def _predictions() -> Iterator[Case]:
    own, mgcv = ours(SPLINES), bam(_R_SPLINES)
    sides = [method(own, "model.predict(data)"), method(mgcv, _R_PREDICT)]
    yield Case("predict-1m", "Predict", splines, MILLION, sides, [faster(5)])
    sides = [method(own, "model.get_prediction(data).se_mean"), method(mgcv, _R_ERRORS)]
    yield Case("errors-1m", "Predict with standard errors", splines, MILLION, sides, [faster(5)])
    sides = [
        # As in a server, the model has predicted before.
        replace(method(own, "untouched.predict(row)"), reset="row = data.iloc[:1]"),
        method(mgcv, "predict(model, row)", "row <- data[1, ]"),
        method(mgcv, "predict(model, row, discrete=FALSE)", "row <- data[1, ]", "mgcv, exact"),
    ]
    targets = [faster(), under_seconds(0.002)]
    yield Case("predict-row", "Predict one row", splines, 10_000, sides, targets)


def _first_runs() -> Iterator[Case]:
    own = ours(SPLINES)
    libraries = "import formulaic, pandas, scipy.linalg, scipy.sparse, scipy.special, threadpoolctl"
    side = replace(own, setup=libraries, timed="__import__('nept_gam')", fitted="")
    title = "Import, after the required libraries"
    yield Case("import", title, splines, 1, [side], [under_seconds(0.3)], cold_only=True)
    sides = [own, bam(_R_SPLINES), gamrs(_GAMRS_SPLINES)]
    yield Case("first-fit", "First fit in a process", splines, 1000, sides, cold_only=True)
    empty_cache = (
        "import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir=folder)"
    )
    side = replace(own, setup=f"{empty_cache}\n{own.setup}")
    title = "First large fit after installing"
    yield Case("first-compile", title, splines, MILLION, [side], cold_only=True)


_R_PREDICT = "predict(model, data, n.threads=threads)"
_R_ERRORS = "predict(model, data, se.fit=TRUE, n.threads=threads)"
_R_FAMILIES = {
    "gaussian": "gaussian()",
    "binomial": "binomial()",
    "poisson": "poisson()",
    "gamma": 'Gamma(link="log")',
    "inverse_gaussian": 'inverse.gaussian(link="log")',
    "quasipoisson": "quasipoisson()",
    "quasibinomial": "quasibinomial()",
    "negative_binomial": "nb()",
    "tweedie": "tw()",
    "beta": "betar()",
    "student_t": "scat()",
}
_CURVE = 's(x1, bs="cr", k=10)'
# Our term, and mgcv's where it is written differently.
_TERMS = {
    "cr": ('s(x1, bs="cr", k=20)', ""),
    "automatic-k": ("s(x1) + s(x2)", ""),
    "ps": ('s(x1, bs="ps", k=20)', ""),
    "tp": ('s(x1, bs="tp", k=10)', ""),
    "cc": ('s(x1, bs="cc", k=10, period=1)', 's(x1, bs="cc", k=10)'),
    "fourier": ("fourier(x1, period=1, k=5)", 's(x1, bs="cc", k=12)'),
    "surface": ("s(x1, x2, k=30)", ""),
    "te": ("te(x1, x2)", ""),
    "ti": (f'{_CURVE} + s(x2, bs="cr", k=10) + ti(x1, x2)', ""),
    "by-number": ('s(x1, by=x2, bs="cr", k=10)', ""),
    "by-factor": ('f + s(x1, by=f, bs="cr", k=10)', ""),
    "re": (f'{_CURVE} + s(g, bs="re")', ""),
    "slopes": (f'{_CURVE} + s(g, bs="re") + s(x2, g, bs="re")', ""),
    "fs": ('s(x1, g, bs="fs", k=6)', 's(x1, g, bs="fs", k=6, xt=list(bs="cr"))'),
    "parametric": (f"f * x2 + {_CURVE}", ""),
    "wav": ("wav(x1)", 's(x1, bs="ad")'),
    "nn": ("nn(x1, x2)", "te(x1, x2, k=12)"),
}


def toolkit() -> Iterator[Case]:
    formula = _smooths(4, 'bs="cr", k=10')
    for size, rows, peer in (("2k", 2000, gam), ("200k", 200_000, bam)):
        case = partial(Case, rows=rows, targets=[faster()], batch=size, peer_limit=10)
        for family, theirs in _R_FAMILIES.items():
            sides = [ours(formula, family), peer(formula, theirs)]
            data = partial(splines, family=family)
            yield case(f"{family}-{size}", f"Family {family}", data, sides=sides)
        for name, (own, theirs) in _TERMS.items():
            sides = [ours(f"y ~ {own}"), peer(f"y ~ {theirs or own}")]
            title = f"`{own}`" + (f" beside `{theirs}`" if theirs else "")
            targets = [faster(3 if name in ("wav", "nn") and peer is bam else 1)]
            yield case(f"{name}-{size}", title, datasets.every_term, sides=sides, targets=targets)


def _r_picture(call: str) -> str:
    return f'{{png(file.path(folder, "r.png"), 800, 600); {call}; dev.off()}}'


_SAVE = "model.save(f'{folder}/model')"
_R_SAVE = 'saveRDS(model, file.path(folder, "model.rds"), compress=FALSE)'
_PICTURE = ".savefig(f'{folder}/plot.png', dpi=100)"
# Our call, and mgcv's where it has one.
_METHODS = {
    "terms": ("model.predict(data, 'terms')", 'predict(model, data, type="terms")'),
    "means": ("model.predict(data)", _R_PREDICT),
    "intervals": ("model.get_prediction(data).summary_frame()", _R_ERRORS),
    "summary": ("str(model.summary())", "capture.output(summary(model))"),
    "plot": (f"model.plot(){_PICTURE}", _r_picture("plot(model, pages=1)")),
    "partial_effect": (
        "model.partial_effect('s(x1)')",
        'predict(model, sample[1:200, ], type="terms", terms="s(x1)", se.fit=TRUE)',
    ),
    "residuals": ("model.residuals()", "residuals(model)"),
    "simulate": (
        "model.simulate(data)",
        "{drawn <- model; drawn$coefficients <- rmvn(1, coef(model), model$Vp);"
        " rnorm(nrow(data), predict(drawn, data, n.threads=threads), sqrt(model$sig2))}",
    ),
    "check": (
        f"model.check().plot(){_PICTURE}",
        _r_picture("par(mfrow=c(2, 2)); gam.check(model)"),
    ),
    "concurvity": ("model.concurvity()", "concurvity(model)"),
    "report": ("model.report(f'{folder}/report.html')", ""),
    "save": (_SAVE, _R_SAVE),
    "load": ("nept_gam.load(f'{folder}/model')", 'readRDS(file.path(folder, "model.rds"))'),
}
_CR_SPLINES = _smooths(4, 'bs="cr", k=20')
_AWKWARD = {
    "skewed": ("skewed inputs", datasets.skewed, _CR_SPLINES),
    "ties": ("many ties", datasets.tied, _CR_SPLINES),
    "sorted": ("sorted rows", datasets.in_order, _CR_SPLINES),
    "wide-factor": ("a factor of up to 500 levels", datasets.wide_factor, f"{_CR_SPLINES} + f"),
    "30-terms": (
        "30 terms",
        partial(datasets.many_inputs, count=30),
        _smooths(30, 'bs="cr", k=10'),
    ),
}


def methods() -> Iterator[Case]:
    for size, rows, peer in (("1k", 1000, gam), ("1m", MILLION, bam)):
        case = partial(Case, rows=rows, batch=size, peer_limit=15)
        for name, (own, theirs) in _METHODS.items():
            sides = [method(ours(SPLINES), own, _SAVE * (name == "load"))]
            targets = [under_seconds(5)] * (name in ("summary", "plot", "check", "report"))
            if theirs:
                sides.append(method(peer(_R_SPLINES), theirs, _R_SAVE * (name == "load")))
                targets.append(faster())
            yield case(f"{name}-{size}", f"Method: {name}", splines, sides=sides, targets=targets)
        for name, (title, data, formula) in _AWKWARD.items():
            sides = [ours(formula), bam(formula)]
            yield case(f"{name}-{size}", f"Fit with {title}", data, sides=sides, targets=[faster()])


def wide() -> Iterator[Case]:
    formula = _smooths(4, 'bs="cr", k=10') + ' + s(a, bs="re") + s(b, bs="re")'
    rust = gamrs("[*(CrTerm(name, k=10) for name in X.columns[:4]), ReTerm('a'), ReTerm('b')]")
    sides = [ours(formula), rust, threaded(rust), threaded(bam(formula))]
    targets = [faster(2, "gamrs"), faster(10, "bam")]
    title = "2,000 crossed levels and four splines"
    yield Case("crossed-2k", title, datasets.crossed, 40_000, sides, targets, peer_limit=90)
    sides, targets = [ours(formula, then="summary().as_text()")], [under_seconds(60), under_gb(2)]
    title = "50,000 crossed levels, four splines and a summary"
    yield Case("crossed-50k", title, datasets.crossed, MILLION, sides, targets)
    own = ours('y ~ x1 + x2 + s(a, bs="re") + s(b, bs="re")')
    own = replace(own, figures="result.variance_components()['variance'].iloc[:2]")
    for thousands, times in ((2, 3), (20, 6)):
        yield Case(
            f"groups-{thousands}k",
            f"{thousands},000 crossed levels and two lines",
            datasets.crossed_beside_lines,
            20_000 * thousands,
            [own, gpboost(["a", "b"], ["x1", "x2"])],
            [faster(times, "GPBoost"), figures_agree("variances", 0.02, "GPBoost")],
        )
    sides = [ours(f"y ~ nn({', '.join(_EIGHT)}, width=16384, layers=1)")]
    yield Case("wide-nn", "Network of width 16,384", _eight_inputs, 20_000, sides, [under_gb(2)])
    own = ours('y ~ service + s(s, bs="re") + s(d, bs="re") + s(dept, bs="re")')
    theirs = lmer("y ~ service + (1 | s) + (1 | d) + (1 | dept)")
    sides = [
        replace(own, figures="result.variance_components()['variance'].iloc[:3]"),
        replace(theirs, figures='unlist(VarCorr(result))[c("s", "d", "dept")]'),
    ]
    targets = [figures_agree("variances", 0.02, "lme4")]
    yield Case("insteval", "InstEval ratings", datasets.inst_eval, 73_421, sides, targets)


def series() -> Iterator[Case]:
    automatic = "y ~ s(x1) + s(x2) + s(x3) + s(x4)"
    for name, title, formula, data, options in (
        ("lag-1", "Four splines", SPLINES, splines, "ar=1"),
        ("lags", "Four splines", SPLINES, splines, "ar=[1, 48]"),
        ("automatic", "Four splines that choose k", automatic, splines, "ar=[1, 48]"),
        ("groups", "Four splines, 1,000 series", SPLINES, splines, "ar=[1, 48], groups='g'"),
        ("mixed", "Spline, wavelet and network", MIXED, mixed, "ar=1"),
    ):
        sides = [ours(formula, options=f"time='t', {options}")]
        sides.append(replace(ours(formula), name="without ar"))
        make, times = partial(datasets.in_time, workload=data), 3 if name == "groups" else 5
        target = faster(1 / times, "without ar", f"{times} times the time without `ar`")
        yield Case(f"ar-{name}", f"{title}, `{options}`", make, MILLION, sides, [target])


def spread() -> Iterator[Case]:
    formula = _smooths(2, 'bs="cr", k=10')
    scale = formula.removeprefix("y ")
    theirs = replace(gam(f"list({formula}, {scale})", "gaulss()"), name="gaulss")
    sides = [ours(formula, options=f"scale_formula={scale!r}"), theirs]
    title = "Location and scale, two splines each"
    yield Case("scale-50k", title, datasets.widening, 50_000, sides, [faster(5)], peer_limit=120)
    own = ours(formula, "quantile")
    own = replace(own, timed=own.timed.replace("'quantile'", "nept_gam.families.Quantile(0.9)"))
    sides = [own, qgam(formula, 0.9), qgam(formula, 0.9, discrete=True)]
    data, title = partial(datasets.widening, tau=0.9), "The 0.9 quantile, two splines"
    yield Case("quantile-50k", title, data, 50_000, sides, [faster(5)], peer_limit=300)


def _more_groups() -> Iterator[Callable[[], Iterator[Case]]]:
    """Each cases_NAME.py has a group, which is its function NAME."""
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        module = importlib.import_module(f"tests.benchmarks.{path.stem}")
        yield getattr(module, path.stem.removeprefix("cases_"))


GROUPS = {
    group.__name__: list(group())
    for group in (headline, toolkit, methods, series, spread, wide, *_more_groups())
}
