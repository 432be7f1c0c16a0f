"""Fused arithmetic on the GPU, or its stand-in, against the same code on the CPU."""

import operator
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import families
from nept_gam.backends import HOST, choose_backend, fusion
from tests.benchmarks.workloads import splines
from tests.families.examples import DEFAULT_LINKS, draw, label

AWKWARD = np.array([-np.inf, -800, -2.5, -1, -0.0, 0, 1e-300, 0.3, 1, 2.5, 40, 800, np.inf, np.nan])
POSITIVE = np.geomspace(1e-8, 1e8, len(AWKWARD) ** 2)


def every_operation(x, y, positive, backend):
    """Each that a kernel can hold, on all pairs of awkward numbers."""
    results = []
    for name, expression in (fusion._REAL | fusion._TESTS | fusion._LOGICAL).items():
        operands = (positive,) if name in ("digamma", "gammaln") else (x, y, 2.5)
        operands = {"where": (x > 0, y, 2.5), "clip": (x, -1.0, 2.5)}.get(name, operands)
        operands = (x > 0, y < 1) if name in fusion._LOGICAL else operands
        function = getattr(operator, f"__{name}__", None) or getattr(backend.xp, name, None)
        count = 1 + ("{1}" in expression) + ("{2}" in expression)
        results.append((function or getattr(backend.special, name))(*operands[:count]))
    return [*results, x**2, 1 - (x > 0) * y, backend.xp.ones_like(x) * y[7:8]]


def fused_results():
    backend = choose_backend("cuda", 1)
    fuser, given = fusion.Fuser(backend), (*map(np.ravel, np.meshgrid(AWKWARD, AWKWARD)), POSITIVE)
    found = every_operation(*fuser.deferred([*map(backend.to_device, given)]), fuser)
    assert all(each.node.values is None for each in found)
    return given, [*map(backend.to_host, fuser.evaluated(found))]


def test_every_operation_is_numpys(any_gpu):
    given, found = fused_results()
    with np.errstate(all="ignore"):
        for own, expected in zip(found, every_operation(*given, HOST), strict=True):
            assert own.dtype == expected.dtype
            assert_allclose(own, expected, rtol=1e-13)


def test_a_kernel_with_too_many_arguments_is_split(any_gpu):
    backend, columns = choose_backend("cuda", 1), np.arange(140.0)[:, None] + [0, 1]
    fuser = fusion.Fuser(backend)
    given = fuser.deferred([*map(backend.to_device, columns)])
    total, *negated = fuser.evaluated([sum(given), *(-each for each in given[:70])])
    assert_allclose(backend.to_host(total), columns.sum(axis=0))
    assert_allclose([*map(backend.to_host, negated)], -columns[:70])


def test_nvidias_compiler_accepts_every_operation(stand_in_gpu):
    from tests.backends.test_cuda_kernels import compile_for

    fused_results()
    ((code, *kinds),) = stand_in_gpu.kernels
    inputs = len(kinds) - code.count("\no")
    names = [f"double a{j}" for j in range(inputs)]
    names += [f"double& o{j}" for j in range(len(kinds) - inputs)]
    kernel = f"__global__ void fused({', '.join(names)}) {{ {code} }}"
    binary, log = compile_for(fusion.PREAMBLE + kernel, "sm_90")
    assert binary is not None
    assert log == ""


def test_changes_in_place_spare_the_arguments_and_earlier_results(any_gpu):
    backend = choose_backend("cuda", 1)
    fuser, given = fusion.Fuser(backend), backend.to_device(np.arange(3.0))
    x = alias = fuser.deferred(given)
    before = x + 10
    x *= 2
    x[0] = 7.0
    fuser.xp.sqrt(x, out=x)
    found = map(backend.to_host, [given, *fuser.evaluated([before, alias])])
    assert_allclose([*found], [[0, 1, 2], [10, 11, 12], np.sqrt([7, 2, 4])])


@pytest.mark.parametrize("family", DEFAULT_LINKS, ids=label)
def test_a_working_model_is_one_kernel_at_any_parameters(stand_in_gpu, family):
    backend, (*rows, _) = choose_backend("cuda", 1), draw(family)
    for own in (family, family.with_parameters(family.free_parameters + 0.3)):
        found = own.working(*map(backend.to_device, rows), backend, True)
        for values, expected in zip(found, own.working(*rows, HOST, True), strict=True):
            assert_allclose(backend.to_host(values), expected, rtol=1e-10, atol=1e-12)
    # The beta family's deviance looks its peak up in a table.
    assert len(stand_in_gpu.kernels) == 1 or family.name == "beta"


@pytest.mark.parametrize(("family", "most"), [("binomial", 18), ("negative_binomial", 22)])
def test_a_first_fit_compiles_few_kernels(stand_in_gpu, family, most):
    data = splines(400, family=family)
    nept_gam.fit("y ~ s(x1, k=5) + s(x3, k=8)", data, family=family, device="cuda")
    assert len(stand_in_gpu.kernels) <= most


def test_a_users_family_gets_real_arrays(any_gpu):
    class Checked(families.Poisson):
        def variance(self, mu, backend):
            assert isinstance(mu, sys.modules["cupy"].ndarray)
            return mu

    backend, family = choose_backend("cuda", 1), Checked(link="sqrt")
    family.working(*map(backend.to_device, draw(family)[:3]), backend, False)
