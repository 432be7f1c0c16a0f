"""An effect takes up a role by subclassing it, or merely by defining its members."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import nept_gam
from nept_gam.effects import registry, roles
from nept_gam.effects.distributed_lag import DistributedLag
from nept_gam.effects.period import Cycle
from nept_gam.effects.smooth import BASES
from tests.test_examples import FENCE, ROOT

ROLES = [each for each in nept_gam.Effect.__subclasses__() if each.__module__ == roles.__name__]


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def members(role):
    return {name for name in vars(role) if not name.startswith("_")}


def fit(base, term, data):
    nept_gam.register_effect("own", base)
    model = nept_gam.fit(f"y ~ {term}", data)
    return model, next(iter(model.effects.values()))


@pytest.mark.parametrize("base", [nept_gam.Effect, roles.Adapting])
def test_adapts_and_refine_are_enough_to_adapt(base):
    @dataclass(frozen=True, eq=False)
    class Step(base):
        at: float

        @classmethod
        def learn(cls, inputs):
            return cls(0.5)

        def basis(self, columns):
            return 1.0 * (columns[0][:, None] > self.at)

        @property
        def penalties(self):
            return [np.ones(1)]

        @property
        def adapts(self):
            return True

        def refine(self, inputs, evidence):
            (x,), y = evidence[0].columns, evidence[0].target
            at = max(np.arange(1, 10) / 10, key=lambda at: np.corrcoef(x > at, y)[0, 1])
            return self if at == self.at else replace(self, at=at)

    x, noise = np.random.default_rng(0).random((2, 400))
    model, effect = fit(Step, "own(x)", {"x": x, "y": 3 * (x > 0.8) + noise})
    assert effect.at == 0.8
    assert effect.chosen_parameters == 0
    assert np.diff(model.predict({"x": [0.7, 0.9]}))[0] == pytest.approx(3, abs=0.1)


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize("base", [nept_gam.Effect, roles.Grouping])
def test_group_inputs_are_enough_for_a_new_group_to_be_zero(base):
    @dataclass(frozen=True, eq=False)
    class Groups(base):
        centred, takes_factors, group_inputs = False, True, (0,)
        count: int

        @classmethod
        def learn(cls, inputs):
            return cls(len(inputs[0].levels))

        def basis(self, columns):
            return np.eye(self.count)[columns[0]]

        @property
        def penalties(self):
            return [np.ones(self.count)]

    codes = np.arange(200) % 5
    data = {"g": np.array([*"abcde"])[codes], "y": codes + np.random.default_rng(0).random(200)}
    new = {"g": ["a", "e", "unseen"]}
    expected = nept_gam.fit('y ~ s(g, bs="re")', data).predict(new)
    np.testing.assert_allclose(fit(Groups, "own(g)", data)[0].predict(new), expected)


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize("cycle", [None, Cycle(0.0, 1.0)])
def test_only_a_known_cycle_has_unseen_parts(cycle):
    @dataclass(frozen=True, eq=False)
    class Wave(roles.Periodic):
        periodic_inputs, penalties = (0,), ()

        @classmethod
        def learn(cls, inputs):
            return cls()

        def basis(self, columns):
            return np.sin(2 * np.pi * columns[0][:, None])

        def cycle_along(self, position):
            return cycle

    x, noise = np.random.default_rng(0).random((2, 400)) / 2
    model = fit(Wave, "own(x)", {"x": x, "y": np.sin(2 * np.pi * x) + noise})[0]
    marks = model.get_prediction({"x": [7.25, 7.75]}).summary_frame().extrapolated
    assert marks.tolist() == [False, cycle is not None]


@pytest.mark.parametrize("source", [None, object()])
def test_what_is_no_effect_has_the_defaults(source):
    assert roles.grouping(source).group_inputs == ()
    assert roles.periodic(source).cycle_along(0) is None
    assert roles.adapting(source).complexity == 0


@pytest.mark.parametrize("effect_class", [*registry._BUILT_IN.values(), *BASES.values()])
def test_built_in_effects_subclass_the_roles_that_they_play(effect_class):
    played = [role for role in ROLES if members(role) & set(dir(effect_class))]
    assert played or effect_class is DistributedLag
    assert all(issubclass(effect_class, role) for role in played)


def test_the_manuals_effects_fit_on_a_gpu(any_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {"__name__": __name__}
    exec("".join(FENCE.findall((ROOT / "docs/writing-an-effect.md").read_text("utf-8"))), page)
    for formula in ("y ~ hinge(x)", "y ~ fast_hinge(x)", "y ~ corner(x)"):
        cpu, gpu = (nept_gam.fit(formula, page["data"], device=each) for each in ("cpu", "cuda"))
        np.testing.assert_allclose(gpu.predict(), cpu.predict(), atol=1e-6)
