# %% [markdown]
# # The neural effect: when to use it, what it contains, and what it costs

# %%
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.linalg import solve
from scipy.spatial.distance import cdist

import nept_gam

rng = np.random.default_rng(0)


def error(predicted, data):
    """RMSE against the true mean, which is known because every table here is simulated."""
    return float(np.sqrt(np.mean((predicted - data.mu) ** 2)))


# %% [markdown]
# ## When to use it
#
# `nn()` is a deep network drawn at random and frozen. Only its readout is estimated, so it is a
# penalised term like any other, with an edf and standard errors. Add it when inputs may act
# together and you cannot say which. For one input use `s()`, and for one known pair `te()`.
#
# Here heat raises the demand for power in the afternoon only, and wind does nothing.


# %%
def demand(rows):
    temp, hour, wind = rng.uniform([0, 0, 0], [35, 24, 15], (rows, 3)).T
    cooling = 3 * np.exp(-(((hour - 15) / 4) ** 2)) / (1 + np.exp((24 - temp) / 3))
    mu = ((temp - 17) / 12) ** 2 - np.cos(np.pi * hour / 12) + cooling
    y = mu + 0.3 * rng.standard_normal(rows)
    return pd.DataFrame({"temp": temp, "hour": hour, "wind": wind, "mu": mu, "y": y})


train, test = demand(500), demand(1500)
additive = nept_gam.fit("y ~ s(temp) + s(hour)", train)
model = nept_gam.fit("y ~ s(temp) + s(hour) + nn(temp, hour, wind, width=256)", train)
for name, each in {"splines": additive, "splines and a network": model}.items():
    print(f"{name:22} error {error(each.predict(test), test):.3f}   AIC {each.aic:.0f}")

# REML gives each input a scale, which reads as its relevance.
network = "nn(temp, hour, wind)"
print(pd.Series(model.effects[network].scales).round(2).to_string())

# Each spline shows the whole model's average change with its input, and the network what remains.
figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for axis, column in zip(axes, ["temp", "hour"], strict=False):
    curve = model.partial_effect(f"s({column})")
    axis.fill_between(curve[column], curve.lower, curve.upper, alpha=0.3)
    axis.plot(curve[column], curve.estimate)
    axis.set(title=f"s({column})", xlabel=column)
left = model.predict(test.assign(wind=7.0), type="terms")[network]
limit = left.abs().max()
surface = axes[2].tricontourf(
    test.temp, test.hour, left, np.linspace(-limit, limit, 16), cmap="RdBu_r"
)
axes[2].set(title=f"{network} at wind = 7", xlabel="temp", ylabel="hour")
figure.colorbar(surface, format="%.1f")
figure.savefig("neural_effect_terms.png", dpi=120)

# %% [markdown]
# ## Three known models, as formulas
#
# An extreme learning machine is one random layer. A random vector functional link network adds
# direct links from the inputs, which are linear terms. A neural additive model has a network for
# each input, here without backpropagation; like the splines, it cannot see the interaction.

# %%
layer = 'nn(temp, hour, layers=1, act="tanh")'
formulas = {
    "extreme learning machine": f"y ~ {layer}",
    "random vector functional link": f"y ~ temp + hour + {layer}",
    "neural additive model": "y ~ nn(temp) + nn(hour)",
}
for name, formula in formulas.items():
    print(f"{name:30} error {error(nept_gam.fit(formula, train).predict(test), test):.3f}")

# %% [markdown]
# ## Width, beside an exact Gaussian process
#
# As one cos layer widens, it tends to the Gaussian process with kernel exp(-|z - z'|² / 2) / 2.
# That process costs rows³, and the network rows × width². Both get the same scales here. The
# network's time includes choosing λ, and the process is handed the widest network's λ for free.

# %%
train = demand(3000)
widths, errors, seconds = [8, 16, 32, 64, 128, 256, 512], [], []
for width in widths:
    start = time.perf_counter()
    model = nept_gam.fit(f"y ~ nn(temp, hour, layers=1, width={width}, scale=c(1, 2))", train)
    errors.append(error(model.predict(test), test))
    seconds.append(time.perf_counter() - start)

z, new_z = (model.effects["nn(temp, hour)"].inputs(rows) for rows in (train, test))
start = time.perf_counter()
kernel = np.exp(-cdist(z, z, "sqeuclidean") / 2) / 2
kernel[np.diag_indices(len(z))] += model.sp.iloc[0]
dual = solve(kernel, train.y - train.y.mean(), assume_a="pos")
exact = train.y.mean() + np.exp(-cdist(new_z, z, "sqeuclidean") / 2) / 2 @ dual
exact_seconds = time.perf_counter() - start
print(f"width 256: error {errors[5]:.3f} in {seconds[5]:.2f} s")
print(f"exact:     error {error(exact, test):.3f} in {exact_seconds:.2f} s")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
panels = {"error": (errors, error(exact, test)), "seconds": (seconds, exact_seconds)}
for axis, (name, (values, level)) in zip(axes, panels.items(), strict=True):
    axis.loglog(widths, values, "o-", label="nn(), one cos layer")
    axis.axhline(level, color="black", linestyle="--", label="exact Gaussian process")
    axis.set(xlabel="width", ylabel=name, xticks=widths, xticklabels=widths)
    axis.tick_params(axis="x", which="minor", bottom=False)
axes[0].legend()
figure.savefig("neural_effect_width.png", dpi=120)

# %% [markdown]
# ## One joint fit, or one effect after another
#
# It is tempting to fit a spline and then a network on its residuals. But where inputs are
# correlated, the first term takes signal that belongs to the second, and never gives it back.


# %%
def correlated(rows):
    a, b = rng.uniform(-1, 1, (2, rows))
    x = a + 0.35 * rng.standard_normal(rows)
    mu = np.sin(2 * x) + 2 * a + np.sin(3 * a * b)
    y = mu + 0.3 * rng.standard_normal(rows)
    return pd.DataFrame({"x": x, "a": a, "b": b, "mu": mu, "y": y})


train, test = correlated(500), correlated(2000)
test = test[test.x.between(train.x.min(), train.x.max())]
joint = nept_gam.fit("y ~ s(x) + nn(a, b)", train)
first = nept_gam.fit("y ~ s(x)", train)
second = nept_gam.fit("y ~ nn(a, b)", train.assign(y=train.y - first.fittedvalues))
print(f"joint fit:         error {error(joint.predict(test), test):.3f}")
print(f"one after another: error {error(first.predict(test) + second.predict(test), test):.3f}")

figure, axis = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
for name, each in {"joint fit": joint, "fitted first, alone": first}.items():
    curve = each.partial_effect("s(x)")
    axis.fill_between(curve.x, curve.lower, curve.upper, alpha=0.3)
    axis.plot(curve.x, curve.estimate, label=name)
axis.plot(curve.x, np.sin(2 * curve.x) - np.sin(2 * train.x).mean(), "k--", label="truth")
axis.set(xlabel="x", ylabel="s(x)")
axis.legend()
figure.savefig("neural_effect_joint.png", dpi=120)
