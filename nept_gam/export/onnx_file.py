"""The whole predictor as an ONNX file, which is run against `predict` before it is written."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add, and_
from pathlib import Path
from typing import Any

import numpy as np

from nept_gam.backends import HOST, Array
from nept_gam.data import DataTable
from nept_gam.design.missing import takes_flags
from nept_gam.effects.roles import periodic
from nept_gam.effects.sphere import DEGREES, DEGREES_ROUNDING
from nept_gam.errors import ArgumentError, DataError, NeptGamError, held_warnings
from nept_gam.export.columns import Coding, inputs_of
from nept_gam.export.probes import Probes
from nept_gam.export.sums import TracedSums
from nept_gam.export.tracing import control, graph
from nept_gam.export.tracing.arrays import traced
from nept_gam.inference.prediction import inverse_link
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.version import __version__
from nept_gam.writing import file_path, replacing

MOST_BYTES = 2_000_000_000  # of constants; protobuf holds no message of 2 GiB
_TOLERANCE = 1e-7  # of how much the link varies over the probes
_SINGLE_ROUNDING = 1e-5  # what float32 layers may change, of the root sum of their squared readout
_CONFIRMED_GAPS = 12  # rows at which the graph gives NaN, each of which costs a call of predict

Predict = Callable[[DataTable, str], Any]


class Predictors:
    """The graph of a model's linear predictors and its mean."""

    def __init__(self, parts: Sequence[Fitted], joint: Joint | None) -> None:
        self.parts, self.joint, self.schema = parts, joint, parts[0].schema
        blocks = [each.design.blocks[term.block] for each in parts for term in each.design.terms]
        keys = [key for block in blocks for key in block.all_keys]
        self.keys = list(dict.fromkeys([*keys, *(k for each in parts for k in each.offset_keys)]))
        self.inputs = inputs_of(self.schema, self.keys)
        if not self.inputs:
            raise ArgumentError(
                "The model reads no column, so a graph could not tell how many rows there are. "
                "Its one value is in params."
            )
        if joint is not None and joint.typical is not None:
            self.sums = [TracedSums(joint.typical, [each.posterior.beta for each in parts])]
        else:
            self.sums = list(map(TracedSums, parts))

    def traced(self) -> graph.Scope:
        with graph.new_scope(is_root=True) as root, np.errstate(all="ignore"):
            coding = Coding(self.schema, self.inputs)
            count = control.length(next(iter(coding.arrays.values())))
            root.count = count.node

            def work() -> list[Array]:
                closed = {key for each in self.parts for key in _closed_keys(each)}
                columns, is_valid = coding.coded(self.keys, set(self.keys) - closed)
                return control.in_chunks(self._outputs, columns | {None: is_valid}, always=True)

            sizes = self.labels().values()
            empty = [control.zeros(*[len(each)] * bool(each)) for each in sizes]
            root.outputs = [each.node for each in control.if_any(count, work, empty)]
        return root

    def labels(self) -> dict[str, list[Any]]:
        """By output, those of its columns; none for a vector. No output is named as an input."""
        names = []
        for name in ("mean", "link"):
            while any(name == each.name for each in self.inputs.values()):
                name += "_"
            names.append(name)
        family = self.joint and self.joint.family
        columns = (family.outcome_names, family.predictors) if family else ((), ())
        return dict(zip(names, map(list, columns), strict=True))

    def _outputs(self, columns: dict[Any, Array]) -> list[Array]:
        is_valid, links = columns.pop(None), []
        for each in self.sums:
            sums = each.sums(columns)
            is_valid = reduce(and_, _on_the_sphere(each.fitted, columns), is_valid)
            offset = reduce(add, (columns[key] for key in each.fitted.offset_keys), 0.0)
            links += [sums[:, j] + offset for j in range(sums.shape[1])][sums.shape[1] > 1 :]
        is_valid = reduce(and_, (~np.isnan(each) for each in links), is_valid)
        if self.joint is None:
            found = [inverse_link(self.parts[0], links[0]), links[0]]
        else:
            family, eta = self.joint.family, np.stack(links)
            try:
                means = family.outcomes(family.nearest_mean(eta.copy()))
            except (graph.Untraceable, AttributeError, TypeError, ValueError) as error:
                raise ArgumentError(
                    f"The mean of the {family.name} family cannot go into a graph, as {error}. "
                    "Export each of model.predictors instead."
                ) from error
            found = [means if family.outcome_names else means[0], eta]
        return [np.where(is_valid, traced(each), np.nan).T for each in found]


def _closed_keys(fitted: Fitted) -> set[str]:
    """Those in which a new level is an error."""
    blocks = [fitted.design.blocks[term.block] for term in fitted.design.terms]
    fixed = {key for block in blocks for key in block.all_keys if key not in block.group_keys}
    return fixed - {key for b in blocks if takes_flags(b.source) for key in b.all_keys}


def _on_the_sphere(fitted: Fitted, columns: dict[str, Array]) -> Iterator[Array]:
    """Whether each latitude and longitude is one."""
    for block in fitted.design.blocks:
        role = periodic(block.source)
        keys = [block.keys[j] for j in role.periodic_inputs if role.cycle_along(j) is None]
        if type(block.source).__module__.startswith("nept_gam."):
            for key, (low, high) in zip(keys, [*DEGREES.values()] * len(keys), strict=False):
                yield (columns[key] >= low - DEGREES_ROUNDING) & (
                    columns[key] <= high + DEGREES_ROUNDING
                )


def write_onnx(parts: Sequence[Fitted], joint: Joint | None, predict: Predict, path: Any) -> Path:
    """`predict` takes a table and a type."""
    try:
        import onnx  # noqa: F401
        import onnxruntime
    except ImportError as error:
        raise ImportError(
            'to_onnx() needs onnx and onnxruntime: pip install "nept_gam[onnx]".'
        ) from error
    with replacing(path) as file:
        predictors = Predictors(parts, joint)
        content = _serialised(predictors)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = HOST.lanes
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        probes = Probes(predictors.schema, predictors.inputs)
        with held_warnings():
            _check(predictors, probes, session.run(None, probes.feeds()), predict)
        file.write(content)
    return file_path(path)


def _serialised(predictors: Predictors) -> bytes:
    root, labels = predictors.traced(), predictors.labels()
    if (size := graph.constant_bytes(root)) > MOST_BYTES:
        raise ArgumentError(
            f"The graph would take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB. "
            "Give the widest effect a smaller width or k, or use save()."
        )
    model = graph.as_onnx(root, list(labels))
    model.producer_name, model.producer_version = "nept_gam", __version__
    facts = {
        "formula": predictors.parts[0].formula,
        "family": (predictors.joint or predictors.parts[0]).family.description,
        "inputs": json.dumps({each.name: each.kind for each in predictors.inputs.values()}),
        "columns": json.dumps(labels, default=str),
        "withholds": json.dumps(any(each.withholds for each in predictors.sums)),
    }
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def _check(
    predictors: Predictors, probes: Probes, found: list[np.ndarray], predict: Predict
) -> None:
    """Every number must be that of `predict`, which must have none where the graph has none."""
    means, links = (each.reshape(len(each), -1) for each in found)
    rows = np.flatnonzero(has_value := ~np.isnan(links).any(axis=1))
    if not len(rows):
        raise _failure("gave NaN in every probe row")

    def predicted(chosen: np.ndarray, kind: str) -> np.ndarray:
        return np.asarray(predict(probes.table(chosen), kind), float).reshape(len(chosen), -1)

    try:
        true_links, true_means = predicted(rows, "link"), predicted(rows, "response")
    except DataError as error:
        raise _failure(f"gave a number in a probe row that predict() refuses ({error})") from error
    spreads = abs(true_links - np.median(true_links, axis=0))
    allowed = _TOLERANCE * (spreads + np.median(spreads, axis=0)) + 1e-12 * (1e-3 + abs(true_links))
    allowed += [_rounding(each) for each in predictors.parts]
    _compare("link", links[rows], true_links, allowed)
    _compare("mean", means[rows], true_means, _mean_tolerance(predictors, true_links, allowed))
    if not any(each.withholds for each in predictors.sums):
        for row in np.flatnonzero(~has_value)[:_CONFIRMED_GAPS]:
            try:
                if not np.isnan(predicted(np.array([row]), "link")).any():
                    raise _failure("gave NaN in a probe row for which predict() has a number")
            except DataError:
                continue


def _rounding(fitted: Fitted) -> float:
    """What a network's float32 layers may differ by, between two correct programs."""
    design, beta = fitted.design, fitted.posterior.beta
    spans = [s for t, s in design.spans.items() if _is_single(design.blocks[t.block].source)]
    return _SINGLE_ROUNDING * sum(float(np.linalg.norm(beta[span])) for span in spans)


def _is_single(effect: Any) -> bool:
    """Whether it has layers in float32, or is a tensor with such a margin."""
    if getattr(effect, "evaluation", "float64") != "float64":
        return effect.table is None
    return any(_is_single(margin.effect) for margin in getattr(effect, "margins", ()))


def _mean_tolerance(predictors: Predictors, links: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """How far the mean moves as each link does by what it is `allowed`, and a little more."""

    def mean(eta: np.ndarray) -> np.ndarray:
        if predictors.joint is None:
            return inverse_link(predictors.parts[0], eta)
        family = predictors.joint.family
        return family.outcomes(family.nearest_mean(eta.T.copy())).T

    with np.errstate(all="ignore"):
        centre, steps = mean(links), np.eye(links.shape[1])
        moved = sum(
            abs(mean(links + side * allowed * s) - centre) for s in steps for side in (-1, 1)
        )
        return np.nan_to_num(moved + _TOLERANCE * abs(centre), nan=np.inf) + 1e-15


def _compare(name: str, found: np.ndarray, true: np.ndarray, allowed: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        agrees = (
            (abs(found - true) <= allowed) | (found == true) | (np.isnan(found) & np.isnan(true))
        )
    if not agrees.all():
        own, other = found[~agrees][0], true[~agrees][0]
        raise _failure(
            f"differs from predict() in {(~agrees).any(axis=1).sum()} of {len(found)} probe rows, "
            f"as with a {name} of {own:.10g} for {other:.10g}"
        )


def _failure(cause: str) -> NeptGamError:
    return NeptGamError(
        f"The ONNX graph {cause}, so no file was written. Update onnxruntime, or take the model "
        "away with save() or to_tables()."
    )
