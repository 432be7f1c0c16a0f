"""From each older format to the next, on the JSON itself, before any class is looked up.

An upgrade names what its two formats held, and never a class of today. So classes may move and
change without touching the upgrades that are already here.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

VERSION = 4

Node: TypeAlias = dict[str, Any]
"""An object as it is saved: {"type": its name, "fields": {field: JSON}}."""


def upgraded(tree: Any, version: int) -> Any:
    """The tree of a file in format `version`, as `VERSION` would have written it."""
    for older in range(version, VERSION):
        tree = _each_object(tree, UPGRADES[older])
    return tree


def _each_object(tree: Any, upgrade: Callable[[Node], Node]) -> Any:
    """With `upgrade` applied to every object, the innermost first."""
    if isinstance(tree, list):
        return [_each_object(item, upgrade) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree["type"] == "list":
        return tree | {"items": _each_object(tree["items"], upgrade)}
    if (part := "items" if tree["type"] == "dict" else "fields") not in tree:
        return tree
    tree = tree | {part: {key: _each_object(item, upgrade) for key, item in tree[part].items()}}
    return upgrade(tree) if part == "fields" else tree


def _object(name: str, **fields: Any) -> Node:
    return {"type": name, "fields": fields}


_EMPTY_DICT = {"type": "dict", "items": {}}

# Each of these values behaves as version 1 did.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "model": {"moved": _object("moved_figures", tests=_EMPTY_DICT, variances=_EMPTY_DICT)},
    "fit": {
        "freq_weights_name": None,
        "valid_range": None,
        "domain": _object(
            "domain",
            extents=[],
            relations=None,
            holes=[],
            spread=0.0,
            fitted_range=None,
            usual_means=None,
        ),
    },
    "posterior": {"shift": None, "shift_root": None},
    "support": {"marks": _EMPTY_DICT, "few_values": _EMPTY_DICT},
    "design": {"additions": [], "link_count": 0},
    "parametric_term": {"removed": []},
    "cubic_spline": {"tamed": None},
    "p_spline": {"tamed": None},
    "cyclic_spline": {"tamed": None},
    "margin": {"tails": []},
    "wavelet": {"optimism": 0.0, "shapes": [], "by_level": [], "means": None},
    "binomial": {"sampling_weights": False},
    "quasibinomial": {"sampling_weights": False},
    "negative_binomial": {"size": 1.0},
    "tweedie": {"size": 1.0},
    "beta": {"usual_weight": 1.0},
    "quantile": {"shift_variance": 0.0},
}


def _from_version_1(node: Node) -> Node:
    name = node["type"]
    fields = _ADDED_IN_2.get(name, {}) | node["fields"]
    if name == "cycle":
        del fields["turns"]
    if name == "fit" and fields["family"]["type"] in ("tweedie", "beta", "student_t"):
        # Their weights repeated rows.
        repeats = {"freq_weights_name": fields["weights_name"], "usual_weight": 1.0}
        fields |= repeats | {"weights_name": None}
    return {"type": name, "fields": fields}


_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "network": {
        "grows": False,
        "searched_strength": 0,
        "seed": 0,
        "grown_depth": 1,
        "scale_tuning": 1,
        "scale_growth": 1,
    },
    "fit": {"flag_noise": None},
    "schema": {"optional": []},
    "variable": {"average": None},
    "block": {"flags": [], "filler": None},
    "parametric_term": {"flags": _EMPTY_DICT, "shares": _EMPTY_DICT, "prior": []},
    "domain": {"values": _EMPTY_DICT},
}


def _from_version_2(node: Node) -> Node:
    name = node["type"]
    fields = _ADDED_IN_3.get(name, {}) | node["fields"]
    if name == "design":
        fields["to_raw"] = fields.pop("mixing")
    if name == "fit":
        is_separated = any(note.startswith("There is separation") for note in fields["notes"])
        own = fields["posterior"]["fields"] | {"is_separated": is_separated}
        fields["posterior"] = _object("posterior", **own)
    if name == "network":
        own = {"sources": fields.pop("sources"), "scales": fields.pop("input_scales")}
        fields["input_map"] = _object("input_map", **own, mixed=[], mixing=None)
        fields["learns_map"] = fields.pop("chooses_scales")
        fields["map_parameters"] = fields.pop("scale_parameters")
    if name == "posterior":
        held = {key: fields.pop(key) for key in ("inverse", "gram", "penalty")}
        fields["unscaled"] = _covariance(held, fields.pop("wide"))
    return {"type": name, "fields": fields}


def _covariance(held: dict[str, Any], wide: Node | None) -> Node:
    """Version 2 kept the dense matrices in the posterior, beside an optional wide part."""
    shared = held | {"scale": 1.0, "doubt": None, "extra_root": None}
    if wide is None:
        return _object("dense_covariance", **shared)
    if wide["type"] != "wide_posterior":
        raise ValueError(f"{wide['type']!r} is no wide posterior")
    old = wide["fields"]
    moments, gains, ratios = (old[key]["items"] for key in ("moments", "gains", "spectrum_ratios"))
    figures = {
        label: _object(
            "term_figures", moments=moments[label], gain=gain, spectrum_ratio=ratios[label]
        )
        for label, gain in gains.items()
    }
    return _object(
        "low_rank_covariance",
        **shared,
        whole=old["inverse"],
        narrow_gram=old["narrow_gram"],
        reference_trace=old["reference_df"],
        spread=old["rho_spread"],
        figures={"type": "dict", "items": figures},
    )


_UNCOUPLED = {"type": "coupling", "fields": {"matrix": None, "log_determinant": 0.0, "free": []}}
_ADDED_IN_4: dict[str, dict[str, Any]] = {
    "variable": {"is_ordered": False, "empty_levels": [], "is_map": False},
    "low_rank": {"inverse": None},
    "dense_covariance": {"coupling": _UNCOUPLED, "excess": None, "df": None, "shares": None},
    "low_rank_covariance": {"coupling": _UNCOUPLED, "excess": None, "df": None, "shares": None},
    "term": {"id": None, "shared_means": None, "unnamed": ""},
    "posterior": {"narrowing": None, "adjustment": None, "kept": None},
    "fit": {"gamma": 1.0, "history": None, "tally": None, "conformal": None},
    "series": {"last_times": None},
    "domain": {"means": _EMPTY_DICT},
    "difference_space": {"knots": None},
    "block": {"point": [], "crossed": []},
    "thin_plate": {"mixing": None, "textbook": None},
    "margin": {"input_count": 1},
    "factor_smooth": {"nullity": 2, "input_count": 2},
    "row_counts": {"early": 0},
}


def _from_version_3(node: Node) -> Node:
    fields = _ADDED_IN_4.get(node["type"], {}) | node["fields"]
    if node["type"] == "thin_plate":  # its order followed from the number of its inputs
        order = (len(fields["axes"]) + 3) // 2
        power = {"order": order, "exponent": 2 * order - len(fields["axes"]), "span": 10.0}
        rest = {"polynomials": "free", "most_knots": None, "seed": 0}
        fields["recipe"] = _object("radial_recipe", kernel=_object("power_kernel", **power), **rest)
    if node["type"] == "fit":
        fields["prefix"] = "" if fields["response_keys"] else "scale: "
    if node["type"] == "model":
        fields |= {"others": [], "joint": None, "survival": None, "hazard_slopes": None}
    return node | {"fields": fields}


UPGRADES: dict[int, Callable[[Node], Node]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}
"""For each older version, a function from one of its objects to the next version's."""
