"""What a fit leaves behind: its state, which holds no rows, and the rows themselves."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nept_gam.backends import Array, Backend, choose_backend, why_no_gpu
from nept_gam.backends.arrays import is_on_device
from nept_gam.data import DataTable, RowCounts, Schema, Variable, read_table
from nept_gam.data.missing import flagged, unflagged
from nept_gam.data.variable import flags_of
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.missing import owner_of, takes_flags
from nept_gam.design.terms import Design, Term
from nept_gam.domain import Domain
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.families import Family
from nept_gam.model.conformal import ConformalScores
from nept_gam.model.posterior import Posterior
from nept_gam.model.series import Correlation, Series
from nept_gam.model.tally import Tally
from nept_gam.series.history import History


class _DeferredDomain:
    """A field that may be given as a function, which is called when the domain is first needed.

    So a fit that never predicts new rows does not pay for it. Copies and pickles hold the result.
    """

    def __get__(self, fitted: "Fitted | None", _: type) -> Domain:
        if fitted is None:
            return Domain()  # the field's default
        if callable(value := fitted.__dict__["domain"]):
            value = fitted.__dict__["domain"] = value()
        return value

    def __set__(self, fitted: "Fitted", value: Domain | Callable[[], Domain]) -> None:
        fitted.__dict__["domain"] = value


@dataclass(frozen=True, eq=False)
class Fitted:
    """Everything needed to predict, with intervals."""

    formula: str
    response: str
    response_keys: tuple[str, ...]
    event: str | None  # the label that a binary response counts as 1
    family: Family
    method: str
    select: bool
    schema: Schema
    offset_keys: tuple[str, ...]
    column_keys: dict[str, str]  # for each data column of a predictor, the variable that holds it
    weights_name: str | None  # the column, or "" if an array was given
    usual_weight: float
    design: Design
    posterior: Posterior
    rows: RowCounts
    converged: bool
    fit_info: dict[str, Any]
    notes: tuple[str, ...]  # the warnings that the fit gave
    series: Series | None = None
    scale_formula: str | None = None
    scale_part: "Fitted | None" = None  # of a location-scale model: the fit of the log sd
    freq_weights_name: str | None = None  # as `weights_name`; `rows` then counts every repeat
    valid_range: tuple[float, float] | None = None  # of η, where the link can give a wrong mean
    # A row's variance over the usual one is the first of these, plus one for each flag that it has.
    flag_noise: np.ndarray | None = None
    gamma: float = 1.0
    prefix: str = ""  # before its terms' labels, if it is one of several formulas
    history: History | None = None  # if the formula has lags
    tally: Tally | None = None  # of a saved or an updated model, for update()
    conformal: ConformalScores | None = None  # from calibrate()
    domain: Domain = _DeferredDomain()  # type: ignore[assignment]

    @property
    def correlation(self) -> Correlation | None:
        return None if self.series is None else self.series.correlation

    @property
    def updates(self) -> int:
        """How many times it has taken new rows."""
        return 0 if self.tally is None else self.tally.updates

    @property
    def has_working_correlation(self) -> bool:
        """Whether `ar` correlates Pearson residuals, with an estimated scale and no likelihood."""
        return self.correlation is not None and not self.family.is_linear

    def table(self, data: Any, may_be_timeless: bool = False) -> DataTable:
        """The caller's rows, with any lagged columns. Values with no time may be held steady."""
        table, history = read_table(data), self.history
        if history is None:
            return table
        if may_be_timeless and history.clock.time.expression.name not in table.names:
            return history.held(table)
        return history.attached(table)

    def variable(self, key: str) -> Variable:
        return self.schema.variables[key]

    @cached_property
    def network_factors(self) -> list[str]:
        """Those in which a new level is no error, since a network reads them."""
        keys = (key for b in self.design.blocks if takes_flags(b.source) for key in b.all_keys)
        return [key for key in dict.fromkeys(keys) if self.variable(key).levels]

    @cached_property
    def flag_owners(self) -> dict[Term, int]:
        """For the term of each flag, the block of the term that it is reported as a part of."""
        design, owners = self.design, {}
        blocks = sorted({t.block for t in design.terms if t not in design.flag_terms.values()})
        inputs = [design.blocks[position].all_keys for position in blocks]
        for flag, term in design.flag_terms.items():
            owners[term] = blocks[owner_of(flag, inputs, self.schema.variables) or 0]
        return owners

    @property
    def written_terms(self) -> list[Term]:
        """Those of the formula, in its order."""
        return [term for term in self.design.listed if term not in self.flag_owners]

    def flag_terms_of(self, term: Term) -> list[Term]:
        """Those that hold its values for missing inputs."""
        return [own for own, block in self.flag_owners.items() if block == term.block]

    def absent(self, keys: Iterable[str], columns: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Which rows lack one of these variables; None where none can."""
        return flagged(flags_of(keys, self.schema.variables), columns)

    def present(self, keys: Iterable[str], columns: Mapping[str, np.ndarray]) -> Any:
        """An index for the other rows."""
        return unflagged(flags_of(keys, self.schema.variables), columns)

    def terms_named(self, labels: str | Iterable[str], argument: str) -> list[Term]:
        """The terms with these labels. `s(x):g` stands for all of its levels."""
        if not isinstance(labels, Iterable):
            raise ArgumentError(
                f"{argument} takes a term's label or a list of them, not {labels!r}."
            )
        found: list[Term] = []
        for label in [labels] if isinstance(labels, str) else labels:
            terms = self._by_label.get(label) if isinstance(label, str) else None
            if not terms and not (terms := self._by_label.get(str(label).replace(" ", ""))):
                known = [term.label for term in self.design.terms]
                raise ArgumentError(
                    f"{argument}: the model has no term {label!r}. {suggestion(label, known)}"
                )
            found += [term for term in terms if term not in found]
        return found

    def has_term(self, label: object) -> bool:
        return str(label) in self._by_label or str(label).replace(" ", "") in self._by_label

    def term_named(self, label: str, argument: str) -> Term:
        terms = self.terms_named([label], argument)
        if len(terms) > 1:
            raise ArgumentError(
                f"{argument}: {label!r} has a curve for each level. Name one, such as "
                f"{terms[0].label!r}."
            )
        return terms[0]

    @cached_property
    def _by_label(self) -> dict[str, list[Term]]:
        table: dict[str, list[Term]] = {}
        for term in self.design.terms:
            labels, by = [term.label], self.design.blocks[term.block].by
            if term.level is not None and by is not None:
                level = (self.variable(by).levels or ())[term.level]
                labels.append(term.label.removesuffix(f"[{level}]"))
            for label in {*labels, *(label.replace(" ", "") for label in labels)}:
                table.setdefault(label, []).append(term)
        return table | {term.label: [term] for term in self.design.terms}

    def backend(self, row_count: int) -> Backend:
        """The fit's GPU serves large predictions, where this machine has one."""
        on_gpu = self.fit_info["device"] == "cuda" and row_count > 100_000 and not why_no_gpu()
        return choose_backend("cuda" if on_gpu else "cpu", row_count)

    def backend_for(self, columns: Mapping[str, Array], count: int) -> Backend:
        """Columns on a GPU are used there."""
        on_gpu = any(map(is_on_device, columns.values()))
        return choose_backend("cuda", count) if on_gpu else self.backend(count)

    def matrix(
        self, to_raw: ColumnMap, columns: Mapping[str, Array], count: int, paired: bool
    ) -> ModelMatrix:
        blocks = self.design.placed_blocks(to_raw)
        columns = self.design.with_stand_ins(columns, count)
        backend = self.backend_for(columns, count)
        return ModelMatrix(blocks, to_raw, columns, count, backend, paired=paired)
