"""Untidy rows, and the two forms read as a user without the package would read them."""

import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.interpolate import RegularGridInterpolator

import nept_gam

FIGURES = ["estimate", "se", "lower", "upper", "factor", "factor_lower", "factor_upper", "error"]


@cache
def rows(count=300, seed=0):
    rng = np.random.default_rng(seed)
    x, angle = rng.random(count), rng.uniform(0, 2 * np.pi, count)
    data = pd.DataFrame({"x": x, "z": rng.normal(size=count), "w": rng.lognormal(0, 1.5, count)})
    data["near"], data["e"] = x + rng.normal(0, 0.01, count), rng.uniform(0.2, 2, count)
    data["gap"] = rng.uniform(0, 0.3, count) + 0.7 * rng.integers(2, size=count)
    data["u"], data["v"] = np.array([np.cos(angle), np.sin(angle)]) + rng.normal(
        0, 0.05, (2, count)
    )
    data["g"], data["g2"] = rng.choice(list("abc"), (2, count))
    data["h"] = rng.choice([f"h:{j}" for j in range(12)], count)
    data["b"], data["k"] = rng.random(count) < 0.4, rng.integers(4, size=count)
    data["age"], data["i"] = rng.integers(18, 80, count), np.arange(count)
    data["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9000, size=count), "h")
    data["tz"] = data.t.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    data["day"], data["id"] = data.t.dt.floor("100D"), 2**60 + data.k
    data["cell"] = np.where(data.g == "a", "p", rng.choice(["p", "q"], count))
    f = np.sin(6 * x) + 0.5 * data.z * x + (data.g == "a") + np.sin(9 * data.gap) + 2 * data.gap
    f += data.u * data.v + 0.3 * np.log(data.w) + (x > 0.6) + (data.age - 50) ** 2 / 900
    f += data.h.str.len() / 2 - 2
    data["y"], data["c"] = f + rng.normal(0, 0.3, count), rng.poisson(data.e * np.exp(f / 2))
    data["p"], latent = rng.gamma(5, np.exp(f / 3) / 5), f + rng.normal(size=count)
    data["o"], data["c0"] = 1 * (latent > 1.5), data.c * (rng.random(count) < 0.7)
    data["kind"] = pd.cut(latent, [-99, 0.5, 1.5, 2.5, 99], labels=list("lmno"))
    for name in "xzg":
        data["m" + name] = data[name].mask(rng.random(count) < 0.1)
    return data


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
        return function(*arguments, **options)


def fitted(formula, **options):
    return quietly(nept_gam.fit, formula, rows(), **options)


def as_numbers(column):
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds().to_numpy()
    return column.to_numpy(float, na_value=np.nan)


def session_of(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin beside the other tests
    return onnxruntime.InferenceSession(model, options)


def run(path, data):
    """The graph's mean and link."""
    session, feeds = session_of(path), {}
    for each in session.get_inputs():
        column = data[each.name]
        if each.type == "tensor(string)":
            feeds[each.name] = np.array(["" if pd.isna(x) else str(x) for x in column], object)
        else:
            feeds[each.name] = as_numbers(column)
    return session.run(None, feeds)


def looked_up(table, rule, data, figure="estimate"):
    """By the table and the sentences of its rule alone."""
    inputs, found = [name for name in table if name not in FIGURES], np.zeros(len(data))
    if not inputs:
        return found + table[figure].item()
    along = re.search(r"along (.*), and add", rule)
    numbers = along[1].split(" and ") if along else []

    def cells(frame):
        parts = [
            frame[n].isna() if n in numbers else frame[n].astype(object).fillna("") for n in inputs
        ]
        return pd.Series(range(len(frame))).groupby([p.to_numpy() for p in parts]).indices

    own = cells(table)
    for cell, chosen in cells(data).items():
        if cell in own:
            part = table.iloc[own[cell]]
            present, axes, points = [n for n in numbers if part[n].notna().all()], [], []
            for name in present:
                axis, x = np.unique(as_numbers(part[name])), as_numbers(data[name])[chosen]
                if period := re.search(rf"repeats along {name} every ([\d.]*\d)", rule):
                    x = axis[0] + (x - axis[0]) % float(period[1])
                axes.append(axis)
                points.append(x)
            values = part[figure].to_numpy().reshape(list(map(len, axes)))
            found[chosen] = (
                RegularGridInterpolator(axes, values)(np.array(points).T) if axes else values
            )
    return found


def labels_of(tables, prefix):
    return [label for label in tables if re.match(rf"{prefix}(?!offset|Thresholds|\w+: )", label)]


def rebuilt(tables, data, figure="estimate", prefix=""):
    """The link, without any offset; or the sum of another figure."""
    labels = labels_of(tables, prefix)
    return sum(looked_up(tables[each], tables.overview.rule[each], data, figure) for each in labels)
