"""The one loop in which effects adapt to the data.

Each round, one pass gives every effect that adapts its partial residuals. It proposes a better
basis from them, the whole model is fitted again, and the criterion decides. Last, effects that
have used up their columns grow in the same way.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nept_gam.design.requests import Request
from nept_gam.design.source import InMemory, Source
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import Effect, PartialResiduals
from nept_gam.effects.roles import Growing, adapting, growing, refined
from nept_gam.errors import DataError, FormulaError
from nept_gam.fitting.partial_residuals import ClassResiduals, Residuals
from nept_gam.fitting.sampler import Sample, informative_sample
from nept_gam.fitting.solving import Settings, SolvedDesign

_MOST_ROUNDS = 6  # it takes two or three, unless each term hides the next one's signal
_USUAL_SAMPLE = 20_000  # for an effect that has no cells and states no limit of its own
# Estimation itself costs edf / 2 in log-likelihood, so a gain of a small share of that is unseen.
_VISIBLE_GAIN = 0.05
_GAIN_A_ROW = 0.02  # the error fell by 2%, so a yet larger effect may be worth its cost
# Neither moves a z-score by over 0.15 on average, which no choice of a basis would notice.
_SMALL_MOVE, _SMALL_CHANGE = 0.02, 0.1


def with_effects(requests: Sequence[Request], effects: Sequence[Effect]) -> Sequence[Request]:
    """The same object if no effect is new."""
    if all(request.effect is effect for request, effect in zip(requests, effects, strict=True)):
        return requests
    return [replace(old, effect=effect) for old, effect in zip(requests, effects, strict=True)]


def searches_on_sample(requests: Sequence[Request]) -> bool:
    """Whether some effect, such as a network, is too costly to search on all the rows."""
    return any(adapting(request.effect).evidence_rows for request in requests)


class Adaptation:
    def __init__(
        self,
        rows: TrainingRows,
        settings: Settings,
        fit: Callable[[Sequence[Request], Source], SolvedDesign],
    ) -> None:
        self._rows, self._settings, self._fit = rows, settings, fit
        self._samples: dict[int, Sample] = {}
        self._answers: dict[int, tuple[Effect, list[PartialResiduals]]] = {}

    def run(
        self, requests: Sequence[Request], start: Source
    ) -> tuple[Sequence[Request], SolvedDesign]:
        """The adapted effects and their fit on all the rows. The first fits are on `start`."""
        # Terms on related inputs make up for each other, so no one warp gains by being undone.
        requests = with_effects(requests, [adapting(r.effect).unwarped(r.inputs) for r in requests])
        result, whole = self._fit(requests, start), self._rows.source
        if start is not whole:
            # Until a network has its scales, its misfit hides the other terms' detail.
            if (
                searches_on_sample(requests)
                and sum(adapting(request.effect).adapts for request in requests) > 1
            ):
                requests, result = self._improve(requests, result, start, 1)
            # Fits on different rows cannot be compared, so this one step is taken on trust.
            proposed = self._propose(requests, result, whole)
            found = self._attempt(proposed, whole)
            requests, result = (
                (proposed, found) if found else (requests, self._fit(requests, whole))
            )
        return self._improve(requests, result, whole, _MOST_ROUNDS)

    def grow(
        self, requests: Sequence[Request], result: SolvedDesign
    ) -> tuple[Sequence[Request], SolvedDesign]:
        """Larger effects, from a fit on all the rows, for as long as they gain."""
        while (proposed := self._larger(requests, result)) is not requests:
            if (candidate := self._attempt(proposed, self._rows.source)) is None:
                break
            if (gain := _gain(requests, result, proposed, candidate)) > 0:
                requests, result = proposed, candidate
            if not gain > _GAIN_A_ROW * self._rows.count:
                break
        return requests, result

    def _larger(self, requests: Sequence[Request], result: SolvedDesign) -> Sequence[Request]:
        blocks = dict(zip(result.design.effect_blocks, requests, strict=True))
        count, backend = self._rows.count, self._settings.backend
        full = {
            j: request
            for j, request in blocks.items()
            if isinstance(request.effect, Growing)
            and request.effect.can_grow(_most_edf(result, j), count, backend)
        }
        # An estimated criterion could not judge it, and each of its solves would take passes.
        if not full or result.optimum.point.factor.is_stochastic:
            return requests
        with self._settings.progress.stage("adapt"):
            partials = self._partials(full, result, self._rows.source)
            effects = [
                growing(r.effect).grown(r.inputs, partials[j]) if partials.get(j) else r.effect
                for j, r in blocks.items()
            ]
        return with_effects(requests, effects)

    def _improve(
        self, requests: Sequence[Request], result: SolvedDesign, source: Source, rounds: int
    ) -> tuple[Sequence[Request], SolvedDesign]:
        for _ in range(rounds):
            proposed = self._propose(requests, result, source)
            if proposed is requests or (candidate := self._attempt(proposed, source)) is None:
                break
            gain = _gain(requests, result, proposed, candidate)
            if gain > 0 or (candidate.optimum.converged and _is_proven(requests, proposed)):
                requests, result = proposed, candidate
            if not gain > _VISIBLE_GAIN * result.optimum.point.edf:
                break
        return requests, result

    def _attempt(self, requests: Sequence[Request], source: Source) -> SolvedDesign | None:
        """None if the effects have outgrown a limit on the model's size, or what the rows show."""
        try:
            return self._fit(requests, source)
        except (FormulaError, DataError):
            return None

    def _propose(
        self, requests: Sequence[Request], result: SolvedDesign, source: Source
    ) -> Sequence[Request]:
        blocks = dict(zip(result.design.effect_blocks, requests, strict=True))
        with self._settings.progress.stage("adapt"):
            adaptive = {
                j: request for j, request in blocks.items() if adapting(request.effect).adapts
            }
            partials = _pooled(self._partials(adaptive, result, source), adaptive)
            effects = [
                self._refined(j, request, partials[j]) if partials.get(j) else request.effect
                for j, request in blocks.items()
            ]
        return with_effects(requests, effects)

    def _refined(self, block: int, request: Request, partials: list[PartialResiduals]) -> Effect:
        """An effect is not asked again about the residuals that it came from."""
        effect, before = self._answers.get(block, (None, []))
        is_comparable = effect is request.effect and len(before) == len(partials)
        if not (is_comparable and all(map(_is_unchanged, before, partials))):
            self._answers[block] = (
                refined(request.effect, request.inputs, partials),
                partials,
            )
        return self._answers[block][0]

    def _partials(
        self, requests: dict[int, Request], result: SolvedDesign, source: Source
    ) -> dict[int, list[PartialResiduals]]:
        """By block. Where classes share the effects, there are those of each class."""
        design, fit, backend = result.design, result.optimum, self._settings.backend
        if (logits := result.class_logits) is None:
            return self._partials_of(Residuals(design, fit, backend), requests, result, source)
        partials: dict[int, list[PartialResiduals]] = {}
        for k in range(logits.shape[1]):
            residuals = ClassResiduals(design, fit, backend, logits, k)
            for j, own in self._partials_of(residuals, requests, result, source).items():
                partials.setdefault(j, []).extend(own)
        return partials

    def _partials_of(
        self,
        residuals: Residuals,
        requests: dict[int, Request],
        result: SolvedDesign,
        source: Source,
    ) -> dict[int, list[PartialResiduals]]:
        """Cell sums over all of `source`, or a sample for an effect with no cells."""
        design, fit, errors = result.design, result.optimum, self._settings.errors
        count = self._rows.source.count
        merged = {
            j: request
            for j, request in requests.items()
            if count > adapting(request.effect).evidence_rows
            and adapting(request.effect).cells(design.blocks[j].probe)
        }
        found = []
        for j in requests.keys() - merged.keys():
            if j not in self._samples:
                keys, most = design.blocks[j].all_keys, adapting(requests[j].effect).evidence_rows
                self._samples[j] = informative_sample(
                    self._rows, keys, fit.family, most or _USUAL_SAMPLE
                )
            sample = residuals.evaluated(self._samples[j])
            found.append(({j: residuals.by_rows(sample, j)}, len(sample.factors) / count))
            if len(sample.factors) == count:
                source = InMemory(sample.columns)  # the same rows, with the blocks' values at hand
        if merged:
            found.append((residuals.by_cells(source, merged), 1.0))
        partials: dict[int, list[PartialResiduals]] = {}
        for part, share in found:
            partials |= errors.allow_for(part, result, share) if errors else part
        on_rows, share = self._settings.progress.add_rows, self._settings.telling_share
        return {
            j: [replace(each, on_rows=on_rows, telling_share=share) for each in own]
            for j, own in partials.items()
        }


def _pooled(
    partials: dict[int, list[PartialResiduals]], requests: dict[int, Request]
) -> dict[int, list[PartialResiduals]]:
    """Effects with one id get the residuals of them all, and so propose the same basis."""
    shared: dict[object, list[PartialResiduals]] = {}
    names = {j: j if request.id is None else request.id for j, request in requests.items()}
    for j, name in names.items():
        shared.setdefault(name, []).extend(partials.get(j, ()))
    return {j: shared[name] for j, name in names.items()}


def _is_unchanged(old: PartialResiduals, new: PartialResiduals) -> bool:
    """Whether the target has moved by little beside its noise, and the noise by little itself."""
    if len(old.target) != len(new.target) or old.scale_known != new.scale_known:
        return False
    weights, moves = new.weights, new.target - old.target
    moves -= weights @ moves / weights.sum()
    return bool(
        weights @ moves**2 <= _SMALL_MOVE * new.scale * len(moves)
        and abs(weights - old.weights).sum() <= _SMALL_CHANGE * weights.sum()
        and abs(new.spare_squares - old.spare_squares) <= _SMALL_CHANGE * new.scale * new.noise_rows
        and abs(new.noise_rows - old.noise_rows) <= _SMALL_CHANGE * new.noise_rows
        and (not new.scale_known or abs(new.scale - old.scale) <= _SMALL_CHANGE * new.scale)
    )


def _is_proven(old: Sequence[Request], new: Sequence[Request]) -> bool:
    pairs = zip(old, new, strict=True)
    return any(adapting(b.effect).is_proven and not adapting(a.effect).is_proven for a, b in pairs)


def _most_edf(result: SolvedDesign, block: int) -> float:
    edf, spans = result.optimum.point.column_edf, result.design.spans
    return max(float(edf[span].sum()) for term, span in spans.items() if term.block == block)


def _gain(
    old: Sequence[Request], before: SolvedDesign, new: Sequence[Request], after: SolvedDesign
) -> float:
    if before.optimum.converged and not after.optimum.converged:
        return 0.0
    return _cost(old, before) - _cost(new, after)


def _cost(requests: Sequence[Request], result: SolvedDesign) -> float:
    choices = {r.id or r: adapting(r.effect).complexity for r in requests}
    return result.criterion + result.problem.gamma * sum(choices.values())
