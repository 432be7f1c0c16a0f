# %% [markdown]
# # Temperature and mortality
#
# Daily deaths in Los Angeles County from 1970 to 1979, with the temperature in °F and the levels
# of several pollutants (`lap.xts` from astsa, the package of Shumway and Stoffer's book on time
# series). A day's weather can affect deaths for weeks, so we need its effect at every lag.

# %%
import numpy as np
import pandas as pd
from astsa.utils import get_df

import nept_gam

data = get_df("lap.xts").rename(columns={"Tmort": "deaths", "Temp": "temp"})
data["date"] = pd.to_datetime(data.Date)
data["weekday"] = data.date.dt.day_name()

# %% [markdown]
# A curve in the date, with seven knots a year, takes up the seasons, the trend and epidemics.
# Temperature's effect then comes from changes over days and weeks. We compare the day's own
# temperature, its mean over three weeks, and a surface in temperature and lag. The first 21 days
# get no weight, so that all three are fitted to the same rows; their temperatures still count.

# %%
rest = "weekday + s(date, k=70)"
options = {"time": "date", "family": "negative_binomial", "weights": 1.0 * (data.index >= 21)}
terms = {"same day": "s(temp)", "mean": "s(rolling_mean(temp, 22))", "lags": "dlag(temp, lags=21)"}
models = {
    name: nept_gam.fit(f"deaths ~ {term} + {rest}", data, **options) for name, term in terms.items()
}
print(nept_gam.compare(**models)[["df", "aic", "delta_aic"]].round(1))

# %% [markdown]
# The surface fits best by far. `lag_effects` gives it as relative risks, here against the
# temperature at which deaths are fewest.

# %%
model = models["lags"]
effects = model.lag_effects("dlag(temp)", at=[53, 98], ref="min", type="ratio")
print(f"Deaths are fewest at {effects.ref:.0f} °F.")
effects.plot().savefig("mortality.png", dpi=100)

# %% [markdown]
# Heat and cold both raise the cumulative risk, but at different speeds. Heat acts within three
# days. After a week the risk is a little below 1, as it would be if some deaths were only brought
# forward, though the bands allow for none. Cold shows no harm on the day itself, and then acts for
# about two weeks.

# %%
print(effects.up_to_lag.query("lag in [0, 3, 7, 21]").round(3).to_string(index=False))

# %% [markdown]
# So a model of the same day alone finds the heat, but takes the cold for a benefit.

# %%
days = {"temp": [53.0, 98.0]}
same_day = models["same day"].contrast(
    days, {"temp": [effects.ref]}, exclude=["weekday", "s(date)"]
)
print(np.exp(same_day[["estimate", "lower", "upper"]]).set_axis(days["temp"]).round(3))

# %% [markdown]
# Hot days are also smoggy. Adding the last three days' ozone and carbon monoxide shows how much
# of the effect they could account for.

# %%
pollution = "rolling_mean(Ozone, 3) + rolling_mean(CO, 3)"
adjusted = nept_gam.fit(f"{model.formula} + {pollution}", data, **options)
again = adjusted.lag_effects("dlag(temp)", at=[53, 98], ref=effects.ref, type="ratio")
print(again.up_to_lag.query("lag == 21").round(3).to_string(index=False))

# %% [markdown]
# Part of the heat's effect goes, and its interval now reaches 1. That of the cold remains.
#
# [Lags](../lags.md) lists the options, and their counterparts in R's dlnm.
