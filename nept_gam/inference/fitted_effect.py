"""An effect of a fitted model, as users see it."""

from typing import Any

import numpy as np

from nept_gam.data.missing import flagged
from nept_gam.data.variable import flags_of
from nept_gam.design.terms import Term
from nept_gam.effects.roles import member
from nept_gam.inference.prediction import Predictor
from nept_gam.model.fitted import Fitted


class FittedEffect:
    """Φ and P of one term. Other attributes, such as a network's `weights`, are the effect's."""

    def __init__(self, fitted: Fitted, term: Term) -> None:
        self._fitted, self._term = fitted, term
        self._block = fitted.design.blocks[term.block]
        self.label = term.label
        self.effect = fitted.design.effect(term)

    def basis(self, data: Any) -> np.ndarray:
        """Φ on these rows, with any `by` applied, before centring. An incomplete row is NaN."""

        def block(columns: dict[str, np.ndarray]) -> np.ndarray:
            values = self.effect.basis(self._block.inputs(columns))
            if self._block.by is None:
                return values
            by = columns[self._block.by]
            return values * (by if self._term.level is None else by == self._term.level)[:, None]

        return self._on(data, self._block.all_keys, block)

    @property
    def penalties(self) -> list[np.ndarray]:
        """The P blocks, without λ."""
        return [np.diag(p) if np.ndim(p) == 1 else np.array(p) for p in self.effect.penalties]

    def inputs(self, data: Any) -> np.ndarray:
        """z⁰ of a network: its inputs on these rows, standardised and scaled."""
        keys, standardise = self._block.keys, self.effect.inputs  # type: ignore[attr-defined]
        return self._on(data, keys, lambda columns: standardise(self._block.inputs(columns)))

    def _on(self, data: Any, keys: tuple[str, ...], function: Any) -> np.ndarray:
        frame = self._fitted.schema.encode(self._fitted.table(data, may_be_timeless=True), keys)
        unread = set(flags_of(keys, self._fitted.schema.variables)) - set(keys)
        if (marks := flagged(unread, frame.columns)) is not None:
            frame = frame.among(~marks)
        return Predictor(self._fitted, [self._term], frame).spread(function(frame.columns))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "effect":
            raise AttributeError(name)
        return member(self.effect, name)

    def __repr__(self) -> str:
        return f"<{self.label}: {self.effect.description or type(self.effect).__name__}>"
