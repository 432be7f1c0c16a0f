"""Held-out scores and cross-validation, beside the same work written out in R."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tests.benchmarks.case import Case, Side, faster
from tests.benchmarks.sides import bam, method, ours
from tests.benchmarks.workloads import splines
from tests.survival.simulated import subjects

_FORMULA = "y ~ " + " + ".join(f's(x{j}, bs="cr", k=10)' for j in (1, 2, 3))
_LOG_LOSS_AND_AUC = (
    '{p <- as.vector(predict(model, data, type="response")); hit <- data$y == 1; '
    "c(-mean(log(ifelse(hit, p, 1 - p))), (mean(rank(p)[hit]) - (sum(hit) + 1) / 2) / sum(!hit))}"
)


def scores() -> Iterator[Case]:
    make = partial(splines, family="binomial")
    own, peer = ours(_FORMULA, "binomial"), bam(_FORMULA, "binomial()")
    early_own = replace(own, timed=own.timed.replace(", data,", ", data[:5000],"))
    early_peer = replace(peer, timed=peer.timed.replace("data=data", "data=head(data, 5000)"))
    sides = [method(early_own, "model.score(data)"), method(early_peer, _LOG_LOSS_AND_AUC)]
    title = "`score`, binomial; mgcv predicts, with log loss and AUC written out"
    yield Case("score-1k", title, make, 1000, sides, [faster()])
    yield Case("score-1m", title, make, 1_000_000, sides, [faster()], peer_limit=10)

    formula = "Surv(time, event) ~ x + z + u"
    own_cox = ours(formula, "cox")
    own_cox = replace(own_cox, timed=own_cox.timed.replace(", data,", ", data[:5000],"))
    fitting = f"coxph({formula}, head(data, 5000), model=TRUE)"
    coxph = Side("survival", "r", "survival", fitting, "library(survival)", blas_threads=False)
    sides = [
        method(own_cox, "model.score(data)"),
        method(coxph, "concordance(model, newdata=data)", name="survival"),
    ]
    columns = ["x", "z", "u", "time", "event"]
    title = "`score`, Cox; survival gives the concordance alone"
    yield Case("score-cox", title, lambda n: subjects(n)[columns], 100_000, sides, [faster()])

    fitting = peer.timed.replace("data=data", "data=data[fold != k, ]")
    loop = f"lapply(0:4, function(k) predict({fitting}, data[fold == k, ]))"
    sides = [
        replace(own, timed=own.timed.replace(".fit(", ".cross_validate("), fitted=""),
        replace(peer, timed=f"{{fold <- seq_len(nrow(data)) %% 5; {loop}}}", fitted=""),
    ]
    title = "`cross_validate`, binomial, 5 folds; bam fits and predicts each"
    yield Case("cross-validate", title, make, 20_000, sides, [faster()], peer_limit=10)
