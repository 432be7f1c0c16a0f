"""What R's packages have and this one lacks, each with the nearest thing that works.

A name that is listed here is no typing slip, so its error never offers a name that looks like it.
"""


def _each(advice: dict[str, str]) -> dict[str, str]:
    return {name.casefold(): text for names, text in advice.items() for name in names.split()}


FAMILIES = _each(
    {
        "normal": 'Write "gaussian".',
        "bernoulli logistic binary": 'Write "binomial".',
        "t": 'Write "student_t".',
        "lognormal": 'Write log(y) ~ … with "gaussian", or use "gamma".',
        "quantile median elf": "For a quantile write family=nept_gam.families.Quantile(0.5), with "
        "its level.",
        "categorical softmax mnlogit": 'Write "multinomial".',
        "polr clm cumulative ordered": 'Write "ordinal".',
        "coxph survreg clog cpois bcg": "For a censored response write Surv(time, event) "
        '~ … with "cox" or "censored_normal".',
        "weibull": 'For times to an event write Surv(time, event) ~ … with "cox". For a positive '
        'response use "gamma".',
        "exponential": 'Use "gamma", of which it is the case with a scale of 1.',
        "betabinomial beta_binomial": 'Use "quasibinomial", or "binomial" with a random effect for '
        "each row.",
        "zip zeroinfl": 'Write "zero_inflated_poisson", or "hurdle_poisson", which is nearer to '
        "mgcv's ziP. A second formula models the zeros.",
        "zinb": 'Write "zero_inflated_negative_binomial".',
        "twlss": 'Use "tweedie" with two formulas, for the mean and the scale. Its power is a '
        "constant.",
        "gumbls": 'Use "gevlss", whose shape is 0 for a Gumbel distribution.',
        "mvn gfam": "A model has one response and one family. Fit each response apart.",
        "quasi": 'Choose by the variance: "gaussian" for a constant, "quasipoisson" for μ, '
        '"quasibinomial" for μ(1 − μ), "gamma" for μ², or "inverse_gaussian" for μ³.',
    }
)
METHODS = _each(
    {
        "P-REML NCV QNCV": 'Use "REML". For correlated errors, give ar=.',
        "P-ML": 'Use "ML".',
        "GACV.Cp GACV UBRE Cp AIC": 'Use "GCV.Cp", which is UBRE where the scale is known.',
    }
)
ARGUMENTS = _each(
    {
        "discrete nthreads chunk.size samfrac gc.level use.chol": "Remove it: large "
        "tables are fitted exactly, in chunks, on as many threads as OMP_NUM_THREADS allows.",
        "cov.kwds vcov": 'Write cov_type="robust", or cov_type="cluster" with cluster="id".',
        "unconditional": 'Write cov_type="unconditional".',
        "offset": "Write it in the formula, as in y ~ s(x) + offset(log(exposure)).",
        "sp min.sp": "Give λ in its term, as in s(x, sp=0.1).",
        "paraPen H": 'For a ridge penalty on a factor or a slope write s(g, bs="re").',
        "rho AR.start correlation": "Write ar=1 to estimate the correlation or ar={1: rho} to fix "
        "it, with time= for the order of the rows and groups= for the series.",
        "random": "Write random effects in the formula, as in y ~ s(x) + (1 | g).",
        "subset": "Filter the table first, as in data[data.x > 0].",
        "na.action": 'Use missing="drop", "raise" or "model".',
        "scale": 'The family decides whether the scale is estimated, as in "quasipoisson".',
        "link": 'Give it in the family, as in family="binomial(link=probit)".',
        "contrasts": 'Factors have treatment contrasts, and C(g, ref="b") sets the reference.',
        "drop.unused.levels": 'Remove it: bs="re" and bs="fs" predict for levels with no rows.',
        "drop.intercept": "Write - 1 in the formula.",
        "control optimizer in.out start coef mustart etastart": "Remove it: the search has no "
        "settings. Read model.converged after the fit.",
        "fit G": 'For the model matrix, call model.predict(data, type="lpmatrix").',
    }
)
BASES = _each(
    {
        "so sf sw": 'There are no soap films. bs="tp" ignores the boundary, and bs="mrf" follows '
        "it on regions with neighbours.",
        "miso mifo ipo dpo lmpi lipl": 'The nearest is shape="increasing" or "decreasing", with '
        "pc= for the value at which the curve is zero.",
        "po cpop": "For a mean that stays positive use a log link.",
        "tedecv tedecx temicv temicx tecvcv tecxcx tecxcv tismi tismd": "A surface can be convex "
        "or concave along one input, or monotone along any, as in "
        'te(x, z, shape=c("increasing", NA)).',
    }
)
OPTIONS = _each({"df": "Give the size as k=, with fx=TRUE for no penalty."})
FUNCTIONS = _each(
    {
        "lo loess pspline smooth.spline pb": "For a smooth curve write s(x).",
        "rcs nsk cr": "For a natural spline write ns(x, df=4), or s(x) to penalise it.",
        "cc": 'For a cyclic spline write s(x, bs="cc", period=…).',
        "min": "For the smaller of two values in each row write pmin(a, b).",
        "max": "For the larger of two values in each row write pmax(a, b).",
        "mean sd center standardize": "To centre or standardise a column write scale(x).",
        "sum median var rank cut interaction paste": "Compute it as a new column.",
        "seq rep quantile range length nlevels": "Write the values out, as in c(1, 2, 3), or name "
        "them in objects=.",
        "is.na": 'missing="model" keeps incomplete rows and gives the gaps a term of their own.',
        "as.integer": "Write as.numeric(), floor() or round().",
        "as.character": "To read values as levels write C(g).",
        "frailty": "For a random effect of each group, or frailty, write (1 | g).",
        "cluster": 'Give fit() cov_type="cluster" and cluster="g". For a frailty write (1 | g).',
        "tt": "For an effect that changes with time, split the follow-up into Surv(start, stop, "
        "event) and write s(start, by=x).",
        "lag": "Write lag(x, n) with no package name, and give time=. It goes by time, not by row.",
        "lead": "A formula cannot read later rows. If they are known, compute it as a new column.",
        "diff": "For the change since the last step write I(x - lag(x, 1)), with time=.",
        "rollmean rollmeanr frollmean runMean": "For the mean of the latest n steps write "
        "rolling_mean(x, n), with time=.",
        "crossbasis": "For a distributed lag write dlag(x, lags=21), with time=.",
    }
)
