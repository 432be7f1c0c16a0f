import numpy as np
import pandas as pd
import pytest

import nept_gam


@pytest.fixture(scope="package")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((600, 2)), columns=["x", "z"], index=rng.permutation(600) + 7)
    data["f"], data["id"] = rng.choice(list("abc"), 600), rng.integers(100, 120, 600)
    data["e"] = rng.uniform(1, 4, 600)
    eta = np.sin(5 * data.x) + 0.5 * data.z + 0.4 * (data.f == "b")
    eta += 0.5 * rng.standard_normal(20)[data.id - 100]
    return data.assign(y=eta + 0.3 * rng.standard_normal(600), n=rng.poisson(data.e * np.exp(eta)))


@pytest.fixture(scope="package")
def gaussian(data):
    return nept_gam.fit('y ~ z + f + s(x, k=12) + s(id, bs="re")', data)


@pytest.fixture(scope="package")
def poisson(data):
    formula = 'n ~ z + f + s(x, k=12) + s(id, bs="re") + offset(log(e))'
    return nept_gam.fit(formula, data, family="poisson")
