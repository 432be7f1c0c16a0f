"""The values of the table that a saved file holds are those that the manual lists."""

import numpy as np
import pandas as pd
import pytest

import nept_gam

ROWS, LEVELS = 300, 3
ENDS_AND_MEDIAN = 3


@pytest.mark.parametrize(
    ("terms", "options", "most"),
    [
        ("x + poly(z, 2)", {"weights": "w"}, ENDS_AND_MEDIAN),
        ("s(x, k=5) + wav(z)", {}, 2 * ENDS_AND_MEDIAN),
        ("x + nn(x, z, width=8, layers=1, scale=1)", {}, 2 * ENDS_AND_MEDIAN),
        ("g + s(x, by=g, k=4)", {}, ENDS_AND_MEDIAN * (LEVELS + 1)),
        ("s(x, k=5) + nn(x, z, width=8, layers=1, scale=1)", {}, 2 * ENDS_AND_MEDIAN),
        ("g + wav(x, by=g)", {}, ENDS_AND_MEDIAN * (LEVELS + 1)),
        ("s(x, by=C(t % 20), k=4)", {}, ENDS_AND_MEDIAN),
        ("x + offset(z)", {"family": "gamma"}, ENDS_AND_MEDIAN),
        ("x", {"scale_formula": "~ z"}, ENDS_AND_MEDIAN),
        ("x", {"family": nept_gam.families.Quantile(0.7)}, ENDS_AND_MEDIAN),
        ("x", {"time": "t", "groups": "g", "ar": 2}, ENDS_AND_MEDIAN + 2 * LEVELS),
    ],
)
def test_no_labels_no_responses_and_few_inputs(tmp_path, terms, options, most):
    x, z, w, noise = np.random.default_rng(0).random((4, ROWS))
    t, g = np.divmod(np.arange(ROWS), LEVELS)
    columns = {"x": x, "z": z, "w": w + 1, "y": x + noise, "t": t, "g": np.array(list("abc"))[g]}
    data = pd.DataFrame(columns, [f"patient {j}" for j in range(ROWS)])
    nept_gam.fit(f"y ~ {terms}", data, **options).save(tmp_path / "model.gam")
    content = (tmp_path / "model.gam").read_bytes()

    def held(name):
        forms = ((v.tobytes(), repr(float(v)).encode()) for v in data[name].to_numpy("<f8"))
        return sum(raw in content or text in content for raw, text in forms)

    assert b"patient" not in content and held("y") == held("w") == 0
    assert 2 <= held("x") <= most and held("z") <= most
