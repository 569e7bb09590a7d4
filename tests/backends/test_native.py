"""The JAX and PyTorch modules need no host: tracing, solvers, fixed quadrature, special functions and their ranges."""

import numpy as np
import pytest
from mpmath import mp
from scipy import special

from expfam_sym.compiler.singularities import find_removable_singularities

from support.backends import (
    FamilyExample,
    Jax,
    Torch,
    assert_close,
    compile_backend,
    flatten_tree,
    load_family,
    map_tree,
)

NATIVE_FAMILIES = [
    "gamma",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in "beta continuous_bernoulli generalized_inverse_gaussian quartic conway_maxwell_poisson zeta".split()
    ),
]


@pytest.mark.parametrize("name", NATIVE_FAMILIES)
def test_jax_exports_values_gradients_and_from_mean(name):
    jax, example = Jax().jax, FamilyExample(name)
    logpdf, to_natural, log_partition, from_mean = (
        example.get_function(key, "jax") for key in ("logpdf", "to_natural", "log_partition", "from_mean")
    )

    def evaluate(parameters):
        return logpdf(example.x, *parameters), from_mean(jax.grad(log_partition)(to_natural(*parameters)))

    exported = jax.export.export(jax.jit(evaluate))(example.p)  # raises if there is a callback
    expected = example.get_function("logpdf")(example.x, *example.p), example.get_function("to_natural")(*example.p)
    assert_close(exported.call(example.p), expected, 1e-9)


@pytest.mark.parametrize("name", NATIVE_FAMILIES)
@pytest.mark.slow
def test_torch_compiles_one_graph(name):
    fw, example = Torch(), FamilyExample(name)
    logpdf, x = example.get_function("logpdf", "torch"), fw.array(example.x)
    parameters = [fw.array(value).requires_grad_() for value in example.p]
    fw.torch.compiler.reset()
    values = [f(x, *parameters) for f in (logpdf, fw.torch.compile(logpdf, fullgraph=True, backend="aot_eager"))]
    assert_close(values[1].detach(), example.get_function("logpdf")(example.x, *example.p), 1e-12)
    assert_close(*(fw.torch.autograd.grad(value.sum(), parameters) for value in values), 1e-12)


@pytest.mark.slow
def test_torch_compiles_a_public_function_directly():
    fw, normal, gamma = Torch(), compile_backend("normal", "torch"), compile_backend("gamma", "torch")
    arguments = tuple(map(fw.array, ([0.5, 2.0], 1.0, 3.0)))
    fw.torch.compiler.reset()
    options = {"fullgraph": True, "backend": "aot_eager"}
    call_compiled = fw.torch.compile(lambda function: function(*arguments), **options)
    for function in (normal.logpdf, normal.cdf, gamma.logpdf):  # none may reuse the graph of another
        assert_close(fw.torch.compile(function, **options)(*arguments), function(*arguments), 1e-14)
        assert_close(call_compiled(function), function(*arguments), 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "beta", "continuous_bernoulli", "quartic", "von_mises_fisher"])
def test_torch_never_reads_a_value_on_another_device(name):
    """A tensor on the meta device has no data, so any read of one raises."""
    fw, example = Torch(), FamilyExample(name)
    for key in ("logpdf", "kl", "log_partition", "to_mean", "fisher", *["from_mean"] * (name == "gamma")):
        arguments = map_tree(lambda x: fw.array(x).to("meta"), example.arguments[key][0])
        assert np.all(map_tree(lambda value: value.is_meta, example.get_function(key, "torch")(*arguments)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("continuous_bernoulli", {"theta": 0, "lambda": 0.5}), ("von_mises", {"theta1": 0, "theta2": 0}), ("gamma", {})],
)
def test_removable_singularities_are_found(name, expected):
    assert {s.name: location for s, location in find_removable_singularities(load_family(name)).items()} == expected


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gamma", ([1e-3, 0.02, 1, 50, 1e5], [1e-30, 1e8, 1, 1e-3, 1e30])),
        ("beta", ([1e-3, 1e-3, 1, 1e4, 0.01, 3e3], [1e-3, 50, 1, 1e4, 1e3, 0.5])),
        ("continuous_bernoulli", ([1e-100, 1e-3, 0.499, 0.5, 0.5 + 1e-9, 1 - 1e-9],)),
        ("von_mises", ([0, 1, -2, 3], [0, 1e-8, 3, 1e4])),
        ("generalized_inverse_gaussian", ([-3, 0.5, 8, 1], [0.1, 1, 3, 20], [5, 0.01, 2, 20])),
        ("zeta", ([1.001, 2, 30],)),
        ("truncated_normal", ([0.5, -3, 0.1], [0.05, 2, 10])),
        ("conway_maxwell_poisson", ([0.1, 3, 20, 500, 0.9], [3, 0.5, 1.2, 1.2, 0.1])),
    ],
)
@pytest.mark.slow
def test_from_mean_inverts_the_mean_map_far_from_its_start(name, parameters):
    fw, example = Torch(), FamilyExample(name)
    theta = example.get_function("to_natural")(*map(np.array, parameters))
    mean = map_tree(fw.array, example.get_function("to_mean")(theta))
    assert_close(example.get_function("from_mean", "torch")(mean), theta, 1e-8)


@pytest.mark.parametrize(
    ("name", "theta"), [("von_mises", (900.0, 10.0)), ("generalized_inverse_gaussian", (1.0, -300.0, -300.0))]
)
@pytest.mark.slow
def test_ratios_of_bessel_functions_do_not_overflow(name, theta):
    assert_close(
        compile_backend(name, "torch").fisher(map_tree(Torch().array, theta)),
        compile_backend(name).fisher(theta),
        1e-11,
    )


def test_from_mean_is_nan_outside_the_mean_space():
    fw = Torch()
    for name, mean in (("gamma", ([1.0, 0.0], [1.0, 1.0])), ("beta", ([-0.1, 0.5], [-0.1, -1.0]))):
        assert np.isnan(flatten_tree(compile_backend(name, "torch").from_mean(map_tree(fw.array, mean)))).all()


@pytest.mark.slow
def test_from_mean_is_nan_if_newton_does_not_converge(monkeypatch):
    traced = compile_backend("beta", "torch")
    monkeypatch.setattr(traced, "_MAX_NEWTON_ITERATIONS", 4)
    mean = traced.to_mean(traced.to_natural(Torch().array(500.0), 1.2))
    assert np.isfinite(flatten_tree(mean)).all() and np.isnan(flatten_tree(traced.from_mean(mean))).all()


@pytest.mark.slow
def test_from_mean_is_within_the_effect_of_rounding_an_ill_conditioned_mean():
    """At a = b = 400 an ulp of μ moves θ by 1e-8, and NumPy's own result is 4e-8 from the θ that gave μ."""
    fw, reference = Torch(), compile_backend("generalized_inverse_gaussian")
    theta = reference.to_natural(1.0, 400.0, 400.0)
    mean = reference.to_mean(theta)
    sensitivity = abs(np.linalg.inv(reference.fisher(theta))) @ abs(flatten_tree(mean))
    actual = compile_backend("generalized_inverse_gaussian", "torch").from_mean(map_tree(fw.array, mean))
    assert (abs(flatten_tree(actual) - flatten_tree(theta)) <= 4e-15 * sensitivity).all()


def test_fixed_quadrature_is_accurate_or_nan():
    """Deep double wells have modes that are too narrow for the nodes. None may be left out silently."""
    fw, example, rng = Torch(), FamilyExample("quartic"), np.random.default_rng(0)
    a, b, c = np.geomspace(0.1, 3000, 40), 10 ** rng.uniform(-1, 1, 40), rng.normal(size=40) / 100
    theta = example.get_function("to_natural")(np.r_[c, 1e4 * c], np.r_[a, -a], np.r_[b, b])
    actual = example.get_function("cumulants", "torch")(map_tree(fw.array, theta))
    expected, is_finite = example.get_function("cumulants")(theta), np.isfinite(flatten_tree(actual[0]))
    assert is_finite[:15].all() and is_finite[40:].all() and not is_finite.all()
    assert_close(*(map_tree(lambda x: np.asarray(x)[is_finite], values[:2]) for values in (actual, expected)), 1e-8)


@pytest.mark.slow
def test_a_sum_of_more_terms_than_nodes_is_continued_by_an_integral():
    fw, example = Torch(), FamilyExample("conway_maxwell_poisson")
    theta = example.get_function("to_natural")(np.array([1e5, 0.999, 3000]), np.array([1.0, 1e-6, 1.0]))
    actual = example.get_function("cumulants", "torch")(map_tree(fw.array, theta))
    assert_close(actual[:2], example.get_function("cumulants")(theta)[:2], 1e-10)


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("normal", "logpdf", (1e200, 0.0, 1e200)),  # x² and σ² overflow
        ("normal", "logpdf", (1e154, 0.0, 1.5e154)),  # only σ² does
        ("normal", "logpdf", (1e-163, 0.0, 1e-160)),  # x² underflows
        ("normal", "logpdf", (1e160, 0.0, 1e100)),
        ("poisson", "kl", (1e-200, 1e153)),  # a ratio underflows inside a primitive
        ("gamma", "variance", (1e300, 1e155)),
    ],
)
def test_an_intermediate_overflow_gives_nan_or_the_right_value(fw, name, function, arguments):
    actual = float(fw.run(getattr(compile_backend(name, fw.name), function), *map(fw.array, arguments)))
    assert np.isnan(actual) or actual == pytest.approx(getattr(compile_backend(name), function)(*arguments), rel=1e-8)


def test_poles_and_harmless_underflows_keep_their_values(fw):
    normal, gamma = compile_backend("normal", fw.name), compile_backend("gamma", fw.name)

    def evaluate(one):
        return gamma.log_partition((-one, -one)), normal.logpdf(1e-200 * one, 0, 1), normal.variance(0, 1e200 * one)

    assert_close(fw.run(evaluate, fw.array(1.0)), (np.inf, -np.log(2 * np.pi) / 2, np.inf), 1e-15)


def test_a_formula_that_cancels_is_nan(fw):
    log_partition = compile_backend("gamma", fw.name).log_partition
    values = fw.run(lambda shape: log_partition((shape - 1, -shape / np.e)), fw.array([1e3, 1e14]))
    assert_close(values, np.array([compile_backend("gamma").log_partition((999.0, -1e3 / np.e)), np.nan]), 1e-10)


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("bernoulli", [([0, 1, 0, 1], [0.0, 0.0, 1.0, 1.0])]),
        ("poisson", [([0, 3, np.inf, 1e9], [1e-300, 1e300, 1.0, 1e9])]),
        ("gamma", [([np.inf, 1e-300, 1e15], [2.0, 0.5, 1e15], [1.0, 1.0, 1.0])]),
    ],
)
def test_logpdf_at_the_bounds_of_its_domain(name, points):
    for arguments in points:
        arguments = tuple(np.array(x, float) for x in arguments)
        assert_close(
            compile_backend(name, "torch").logpdf(*map(Torch().array, arguments)),
            compile_backend(name).logpdf(*arguments),
            1e-12,
        )


@pytest.mark.slow
def test_bessel_functions_match_mpmath(fw):
    nu, z = (x.ravel() for x in np.meshgrid([-0.5, 0, 0.3, 1, 7.5, 29, 31, 400], [1e-5, 0.1, 2, 29.9, 30.1, 1e4]))
    backend = compile_backend("generalized_inverse_gaussian", fw.name)._TracedBackend
    log_k = fw.run(lambda nu, z: backend(z).log_kve(nu, z), fw.array(nu), fw.array(z))
    assert_close(log_k, np.array([mp.log(mp.besselk(n, x)) + x for n, x in zip(nu, z, strict=True)], float), 2e-12)
    backend = compile_backend("von_mises_fisher", fw.name)._TracedBackend
    log_i = fw.run(lambda nu, z: backend(z).log_ive(nu, z), fw.array(nu), fw.array(z))
    assert_close(log_i, np.array([mp.log(mp.besseli(n, x)) - x for n, x in zip(nu, z, strict=True)], float), 2e-12)


def test_other_special_functions_match_scipy(monkeypatch):
    from expfam_sym.backends import arithmetic, for_torch, functions, special_functions

    for kernels in (arithmetic, functions, special_functions):
        monkeypatch.setattr(kernels, "_Framework", for_torch._Framework)
    x = np.array([1e-9, 0.3, 1.0, 7.9, 8.1, 30.0, 1e6])
    xp, small = arithmetic._TracedBackend(Torch().array(x)), -x / (1 + x) / np.e
    pairs = [
        (xp.zeta(1 + x), special.zeta(1 + x)),
        (xp.lambertw(x), special.lambertw(x).real),
        (xp.lambertw(small), special.lambertw(small).real),
        (xp.lambertw(small, -1), special.lambertw(small, -1).real),
        (xp.erfcx(x), special.erfcx(x)),
        (xp.log_half_erfc(x - 3), special.log_ndtr(-np.sqrt(2) * (x - 3))),
        (xp.log_abs_gamma(x, x[::-1]), special.loggamma(x + 1j * x[::-1]).real),
        (xp.log1mexp(-x[1:-1]).numpy() / np.log1p(-np.exp(-x[1:-1])), np.ones(5)),  # to a relative tolerance
        (xp.log_ratio(1 + x, 1, x), np.log1p(x)),
    ]
    for index, (actual, expected) in enumerate(pairs):
        assert_close(actual, expected, 1e-12, f"pair {index}")


def test_torch_ignores_autocast():
    torch, traced = Torch().torch, compile_backend("multivariate_normal", "torch")
    x, mean, covariance = torch.tensor([[1.3, -0.7]]), torch.tensor([0.1, 0.2]), torch.tensor([[2.1, 0.7], [0.7, 1.3]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        actual = traced.logpdf(x, mean, covariance), traced.sample(mean, covariance, rng=0)
    assert_close(actual, (traced.logpdf(x, mean, covariance), traced.sample(mean, covariance, rng=0)), 1e-7)


@pytest.mark.parametrize(
    ("name", "x", "parameters"),
    [("beta", [0.3, 1.5, 0.0], (2.0, 3.0)), ("continuous_bernoulli", [0.3, 2.0], (0.5,)), ("poisson", [0, -1], (2.0,))],
)
def test_nan_detection_accepts_masked_and_singular_elements(fw, name, x, parameters):
    traced, x = compile_backend(name, fw.name), fw.array(np.array(x, float))

    def compute_total(*parameters):
        return (traced.logpdf(x, *parameters) - traced.loss(x, traced.to_natural(*parameters)))[0]

    if fw.name == "jax":
        with fw.jax.debug_nans(True):
            gradient = fw.grad(compute_total)(*parameters)
    else:
        leaves = [fw.array(value).requires_grad_() for value in parameters]
        with fw.torch.autograd.set_detect_anomaly(True):
            gradient = fw.torch.autograd.grad(compute_total(*leaves), leaves)[0]
    values = [
        compile_backend(name).logpdf(float(x[0]), parameters[0] + step, *parameters[1:]) for step in (1e-5, -1e-5)
    ]
    assert_close(gradient, 2 * (values[0] - values[1]) / 2e-5, 1e-7)


def test_float32_gamma_variates_of_small_shape_are_positive(fw):
    traced = compile_backend("gamma", fw.name)
    shape, rate = (fw.array(np.float32(value)) for value in (0.02, 1))
    x = np.asarray(traced.sample(shape, rate, size=5000, rng=np.int64(3)))
    assert x.dtype == np.float32 and (x > 0).all()
    assert abs((x < 1e-20).mean() - special.gammainc(0.02, 1e-20)) < 0.03  # four standard errors


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("beta", (0.01, 0.01)),
        ("dirichlet", ([0.005, 0.005, 0.005],)),
        pytest.param("log_normal", (-100.0, 5.0), marks=pytest.mark.slow),
        pytest.param("inverse_gaussian", (1.0, 1e-37), marks=pytest.mark.slow),  # drawn on the host, in float64
    ],
)
def test_float32_draws_stay_inside_open_bounds(fw, name, parameters):
    traced = compile_backend(name, fw.name)
    x = np.asarray(traced.sample(*(fw.array(np.float32(p)) for p in parameters), size=500, rng=0))
    assert x.min() == np.finfo(np.float32).tiny
    assert name not in ("beta", "dirichlet") or x.max() == np.nextafter(np.float32(1), 0)


@pytest.mark.parametrize("name", ["gamma", pytest.param("beta", marks=pytest.mark.slow)])
def test_dual_bregman_is_infinite_at_an_observation(fw, name):
    reference, traced = compile_backend(name), compile_backend(name, fw.name)
    a, b = (reference.to_mean(reference.to_natural(alpha, 3.0)) for alpha in (4.0, 2.0))
    # Two observations, an interior point, and a point outside the mean space.
    rows = [reference.statistics(0.3), reference.statistics(0.77), a, (0.5, 0.5)]
    actual = fw.run(traced.dual_bregman, tuple(map(fw.array, np.transpose(rows))), map_tree(fw.array, b))
    assert_close(actual, np.array([np.inf, np.inf, reference.dual_bregman(a, b), np.nan]), 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5000,), (3, 1700), (1700, 3)])
def test_a_large_batch_takes_the_fallback_at_its_exceptional_elements(fw, shape):
    """JAX overwrites chunks of the batch, of which the last overlaps its neighbor."""
    traced, counts = compile_backend("poisson", fw.name), np.random.default_rng(0).poisson(3, shape).astype(float)
    rates = np.linspace(1, 5, shape[-1])
    rates[-1], counts[..., -1], counts.flat[0] = 1e12, 1e12 + 1e6, -1

    def compute_total(rates):
        values = traced.logpdf(fw.array(counts), rates)
        return fw.where(values > -np.inf, values, 0.0).sum(), values

    gradient, values = fw.run(fw.grad(compute_total, has_aux=True), fw.array(rates))
    assert_close(values, compile_backend("poisson").logpdf(counts, rates), 1e-12)
    assert_close(gradient, np.where(counts < 0, 0, counts / rates - 1).reshape(-1, shape[-1]).sum(0), 1e-11)


@pytest.mark.slow
def test_a_compiled_torch_graph_branches_to_the_fallback():
    fw, logpdf = Torch(), compile_backend("exponential", "torch").logpdf
    fw.torch.compiler.reset()
    compiled = fw.torch.compile(logpdf, fullgraph=True, backend="aot_eager")
    for first in (1.0, -1.0):
        x, rate = fw.array(np.r_[first, np.linspace(0, 3, 2000)]), fw.array(2.0).requires_grad_()
        actual, expected = compiled(x, rate), compile_backend("exponential").logpdf(x.numpy(), 2.0)
        assert_close(actual.detach(), expected, 1e-14)
        assert_close(fw.torch.autograd.grad(actual.sum(), rate), (0.5 - x[x >= 0]).sum(), 1e-12)


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("normal", "logpdf", ([1e-163, 1.0], 0.0, [1e-160, 1.0])),  # the least divisor underflows
        ("normal", "from_mean", (([1e4, 1.0], [1e8 + 1e-6, 2.0]),)),  # the range of a divisor contains 0
        ("poisson", "logpdf", ([0.0, 0.5, 1.0], 2.0)),  # only the extremes are integers
        ("poisson", "logpdf", ([0.0, 1e9], [1.0, 1e9])),  # only the largest error bound is too large
        ("gamma", "logpdf", ([1.0, np.nan, 2.0], 2.0, 1.0)),
    ],
)
def test_interval_arithmetic_accepts_no_exceptional_element(name, function, arguments):
    """Under `vmap` no extremes are read, so each element is tested."""
    fw, evaluate = Torch(), getattr(compile_backend(name, "torch"), function)
    arguments = map_tree(fw.array, arguments)
    expected = fw.vmap(evaluate)(*map_tree(lambda x: x[None], arguments))
    assert_close(evaluate(*arguments), expected, 1e-15)


def test_float32_without_branches_is_computed_in_float64(monkeypatch):
    """This is the path of an accelerator."""
    torch, module = Torch().torch, compile_backend("gamma", "torch")
    monkeypatch.setattr(module._Framework, "can_branch", lambda _: False)
    monkeypatch.setattr(module, "_check_range", None)
    shapes = np.float32([1e-30, 0.5, 1e4, 1e8, 3e38, 2, -1])
    x = np.float32([1e-40, 3e38, 1e4, 1e8, 3e38, -1, 1])
    expected = compile_backend("gamma").logpdf(x, shapes, 1)
    expected[4] = np.nan  # float64 has no digit of it
    alpha = torch.tensor(shapes, requires_grad=True)
    actual = module.logpdf(torch.tensor(x), alpha, 1.0)
    assert actual.dtype == torch.float32
    np.testing.assert_allclose(actual.detach(), expected, rtol=1e-6)
    (gradient,) = torch.autograd.grad(actual[1:].nansum(), alpha)
    np.testing.assert_allclose(gradient[[1, 2, 5, 6]], [np.log(3e38) - special.digamma(0.5), 5e-5, 0, 0], rtol=1e-4)
