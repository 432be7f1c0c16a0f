"""The accuracy benchmark's results as Markdown tables."""

import numpy as np
import pandas as pd

BETTER = "better of the two"
HEADINGS = {"nn": "with `nn()`", "gp": "with `gp()`", "splines": "splines alone"}


def report(records: pd.DataFrame, times_each_table: bool) -> None:
    """`records` has a row for each table, split and method."""
    losses = []
    for binary, group in records.groupby("binary"):
        errors = _by_table(group, "loss") ** (1 if binary else 0.5)
        simulated = group.groupby("table").simulated.first()[errors.index]
        ratios = errors.div(errors.LightGBM, axis=0)
        if "nn" in ratios and "gp" in ratios:
            ratios.insert(2, BETTER, ratios[["nn", "gp"]].min(axis=1))
        shown = _formatted(_with_means(ratios, simulated), "{:.3f}")
        shown.loc["worst table"] = [
            f"{own.max():.3f} ({_name(own.idxmax())})" for _, own in ratios.items()
        ]
        seconds = _by_table(group, "seconds")
        if not times_each_table:
            shown.loc["mean CPU seconds"] = seconds.mean().map("{:.1f}".format)
        _print_table(f"{'Log loss' if binary else 'RMSE'} over LightGBM's", shown)
        if times_each_table:
            times = _formatted(_with_means(seconds, simulated), "{:.1f}")
            slower = _with_means(seconds.div(seconds.LightGBM, axis=0), simulated)
            _print_table("Fit seconds (over LightGBM's)", times + _formatted(slower, " ({:.1f}×)"))
        losses += _losses(errors) if "nn" in errors else []
    if losses:
        print("Where the error with `nn()` exceeds another method's by 1% or more:\n")
        print(*losses, "", sep="\n")


def _by_table(records: pd.DataFrame, value: str) -> pd.DataFrame:
    means = records.pivot_table(value, "table", "method", sort=False)
    return means.loc[records.table.unique(), records.method.unique()]


def _with_means(ratios: pd.DataFrame, simulated: pd.Series) -> pd.DataFrame:
    """A mean is given only for the methods that ran on all its tables."""
    groups = {"**geometric mean**": ratios}
    if simulated.nunique() > 1:
        groups |= {"… of real tables": ratios[~simulated], "… of simulated": ratios[simulated]}
    if len(complete := ratios.dropna()) < len(ratios):
        groups["… where all methods ran"] = complete
    means = {name: np.exp(np.log(rows).mean(skipna=False)) for name, rows in groups.items()}
    return pd.concat([ratios, pd.DataFrame(means).T])


def _formatted(values: pd.DataFrame, pattern: str) -> pd.DataFrame:
    return values.map(pattern.format, na_action="ignore").astype(object)


def _losses(errors: pd.DataFrame) -> list[str]:
    found = []
    for table, row in errors.iterrows():
        excess = (row["nn"] / row - 1).sort_values(ascending=False).rename(HEADINGS)
        if rivals := [f"{name} by {by:.1%}" for name, by in excess.items() if by >= 0.01]:
            found.append(f"- {_name(table)}: {', '.join(rivals)}")
    return found


def _name(label: str) -> str:
    return label.rsplit(" (", 1)[0]


def _print_table(corner: str, rows: pd.DataFrame) -> None:
    rows = rows.rename(columns=HEADINGS).fillna("–")
    print(f"| {corner} | {' | '.join(rows.columns)} |\n" + "| --- " * (rows.shape[1] + 1) + "|")
    for label, row in rows.iterrows():
        print(f"| {label} | {' | '.join(row)} |")
    print()
