"""The summary of a model for each group."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from nept_gam.backends import single_blas_thread
from nept_gam.data.group_keys import GroupKeys
from nept_gam.inference.analysis import Analysis
from nept_gam.output import tables
from nept_gam.output.group_views import evenly_spaced
from nept_gam.output.summary import Summary
from nept_gam.output.tables import Table, counted, number

_SHOWN_GROUPS = 12  # in a printed table
_TESTED_GROUPS = 100  # for printing, since the tests of a small model take longer than its fit
_LEVEL = 0.05


class GroupSummary:
    """What `GroupedModel.summary` returns.

    Attributes:
        table: For each group: nobs, edf, scale, deviance_explained, aic, converged, its number of
            warnings, and the cause of any failure.
        parametric: The table of that name in each model's summary, under its group.
        smooth: Likewise.
    """

    def __init__(
        self,
        keys: GroupKeys,
        models: Mapping[int, Analysis],
        failures: Mapping[int, str],
        warnings: Mapping[int, Sequence[str]],
    ) -> None:
        self._keys, self._models, self._failures = keys, models, failures
        self._warnings, self._summaries = warnings, dict[int, Summary]()
        numbers = range(len(keys))
        table = pd.DataFrame(map(_figures, models.values()), list(models)).reindex(numbers)
        self.table = table.assign(
            nobs=table.nobs.fillna(0).astype(int),
            converged=table.converged.eq(True),
            warnings=[len(warnings.get(j, ())) for j in numbers],
            failure=[failures.get(j, "") for j in numbers],
        ).set_axis(keys.index)

    @cached_property
    def parametric(self) -> pd.DataFrame:
        return self._stacked("parametric", list(self._models))

    @cached_property
    def smooth(self) -> pd.DataFrame:
        return self._stacked("smooth", list(self._models))

    @single_blas_thread()
    def _stacked(self, name: str, numbers: Sequence[int]) -> pd.DataFrame:
        for j in set(numbers) - self._summaries.keys():
            self._summaries[j] = Summary(self._models[j])
        found = [getattr(self._summaries[j], name) for j in numbers]
        keys = [self._keys.values[j] for j in numbers]
        return pd.concat(found, keys=keys, names=[*self._keys.names, "term"])

    def _over_groups(self, title: str, name: str, column: str) -> Table:
        numbers = evenly_spaced(list(self._models), _TESTED_GROUPS)
        rows = [
            (
                str(term),
                f"{len(own):,}",
                *map(number, own[column].quantile([0.1, 0.5, 0.9])),
                _share((own.p_value.dropna() < _LEVEL).mean()),
            )
            for term, own in self._stacked(name, numbers).groupby(level=-1, sort=False)
        ]
        header = ["Term", "Groups", "10%", "Median", "90%", f"p < {_LEVEL}"]
        note = f"Of {len(numbers):,} evenly spaced groups. .{name} has them all."
        return Table(title, rows, header, "lrrrrr", note * (len(numbers) < len(self._models)))

    def as_text(self) -> str:
        return "\n\n".join(map(tables.as_text, self._tables))

    def as_markdown(self) -> str:
        return "\n\n".join(map(tables.as_markdown, self._tables)) + "\n"

    def as_latex(self) -> str:
        """Tables for the body of a document that loads `booktabs`."""
        return "\n\n".join(map(tables.as_latex, self._tables)) + "\n"

    def as_html(self) -> str:
        """A fragment to put in a page."""
        return tables.render_html("summary.html", tables=self._tables, pictures=[], left_out="")

    __repr__, _repr_html_ = as_text, as_html

    @property
    def _tables(self) -> list[Table]:
        first, fitted = next(iter(self._models.values())), self.table.iloc[list(self._models)]
        facts = [("Formula", formula) for formula in first.formulas]
        facts += [("Family", first.family.name), ("By", ", ".join(self._keys.names))]
        counts = len(fitted), len(self._failures), (~fitted.converged).sum()
        facts += [("Groups", "{:,} fitted, {:,} failed, {:,} not converged".format(*counts))]
        sizes = fitted.nobs.sum(), fitted.nobs.min(), fitted.nobs.max()
        facts += [("Rows", "{:,}; from {:,} to {:,} in a group".format(*sizes))]
        notes = {j: " ".join(own) for j, own in self._warnings.items()}
        found = [
            Table("A model for each group", facts),
            self._over_groups("Coefficients over the groups", "parametric", "estimate"),
            self._over_groups("Effects' edf over the groups", "smooth", "edf"),
            self._groups(fitted.reset_index(drop=True).set_axis(list(self._models))),
            self._messages("Failures", self._failures),
            self._messages("Warnings", notes),
        ]
        return [table for table in found if table.rows]

    def _groups(self, table: pd.DataFrame) -> Table:
        note = ""
        if len(table) > _SHOWN_GROUPS:
            order = table.sort_values("deviance_explained", na_position="first")
            table = pd.concat([order[: _SHOWN_GROUPS // 2], order[-_SHOWN_GROUPS // 2 :]])
            note = f"The least and most explained of {len(order):,}. .table has them all."
        rows = [
            (
                self._keys.label(j),
                f"{nobs:,}",
                number(edf, 3),
                number(scale),
                _share(share),
                number(aic, 5),
            )
            for j, nobs, edf, scale, share, aic, *_ in table.itertuples()
        ]
        header = [", ".join(self._keys.names), "Rows", "edf", "Scale", "Deviance explained", "AIC"]
        return Table("Groups", rows, header, "lrrrrr", note)

    def _messages(self, title: str, texts: Mapping[int, str]) -> Table:
        rows = [(self._keys.label(j), texts[j]) for j in list(texts)[:_SHOWN_GROUPS]]
        more = f"And {counted(len(texts) - len(rows), 'other group')}: see .{title.lower()}."
        return Table(title, rows, note=more * (len(texts) > len(rows)))


def _figures(model: Analysis) -> dict[str, float]:
    null = model.statistics.null_deviance
    return {
        "nobs": model.nobs,
        "edf": sum(part._fitted.posterior.edf.sum() for part in model._parts),
        "scale": model.scale,
        "deviance_explained": 1 - model.deviance / null if null > 0 else np.nan,
        "aic": model.aic,
        "converged": model.converged,
    }


def _share(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:.1%}"
