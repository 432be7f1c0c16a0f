"""The CPU seconds of `score` beside those of predictions: `python -m tests.benchmarks.scores`."""

import time
from collections.abc import Callable

import nept_gam
from tests.scores.tables import table

_TERMS = "s(x, k=10) + s(z, k=10) + g"
_MODELS = {
    "gaussian": f"y ~ {_TERMS}",
    "binomial": f"event ~ {_TERMS}",
    "poisson": f"claims ~ {_TERMS} + offset(log(e))",
    "tweedie": f"cost ~ {_TERMS} + offset(log(e))",
    "multinomial": f"grade ~ {_TERMS}",
    "cox": f"Surv(time, died) ~ {_TERMS}",
}


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main() -> None:
    test = table(1_000_000, 1).astype({"g": "category"})
    print(
        "| `family` | `predict` | `summary_frame` | `score` | with `alpha=None` | of 1,000 rows |"
    )
    print("| --- " * 6 + "|")
    for family, formula in _MODELS.items():
        model = nept_gam.fit(formula, table(3000), family=family)
        model.predict(test)  # loads the compiled code
        model.score(test[:1000])
        times = [
            seconds(model.predict, test),
            seconds(lambda own: own.get_prediction(test).summary_frame(), model),
            seconds(model.score, test),
            seconds(lambda own: own.score(test, alpha=None), model),
        ]
        small = seconds(model.score, test[:1000])
        print(f"| {family} | {' | '.join(f'{each:.2f}' for each in times)} | {small:.3f} |")


if __name__ == "__main__":
    main()
