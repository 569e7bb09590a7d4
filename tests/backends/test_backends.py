"""The JAX and PyTorch modules: values, derivatives, transformations and draws."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from expfam_sym import catalog, compiler
from expfam_sym.compiler.backends import generate_traced_body
from expfam_sym.errors import InvalidSpec

from support.backends import (
    FamilyExample,
    Jax,
    Torch,
    assert_close,
    assert_matches_numpy,
    assert_samples_match_numpy,
    compile_backend,
    flatten_tree,
    load_family,
)


@pytest.mark.parametrize(
    ("name", "compiled"),
    [("gamma", ["entropy", "from_mean"]), ("multivariate_normal", ["kl"]), ("ising_chain", ["logpdf", "entropy"])],
)
def test_values_and_derivatives(fw, name, compiled):
    assert_matches_numpy(fw, name, compiled if fw.name == "jax" else (), ())


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.list_spec_paths())
def test_catalog(fw, name):
    if fw.name == "jax":  # compiling every function would take too long
        assert_matches_numpy(fw, name, ["logpdf", "to_mean"], ["logpdf"])
    else:
        assert_matches_numpy(fw, name, (), ())
        assert_samples_match_numpy(fw, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["continuous_bernoulli", "dirichlet", "laplace", "diagonal_normal", "matrix_normal"])
def test_the_other_generators_in_jax(name):
    assert_samples_match_numpy(Jax(), name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "thetas"),
    [
        ("continuous_bernoulli", [[0.0], [1e-17], [-1e-7], [1e-3], [2.0], [800.0]]),
        ("von_mises", [[0.0, 0.0], [1e-12, 0.0], [0.5, -3.0], [900.0, 10.0]]),
        ("hyperbolic_secant", [[0.0], [-1.0]]),
    ],
)
def test_cumulants_are_the_derivatives_of_the_log_partition_and_of_the_loss(fw, name, thetas):
    example, thetas = FamilyExample(name), np.array(thetas)
    reference, traced = example.get_function, lambda key: example.get_function(key, fw.name)

    def blocks(theta):
        return tuple(theta[..., i] for i in range(2)) if thetas.shape[1] == 2 else theta[..., 0]

    def derivatives(theta):
        def loss(theta):
            return traced("loss")(0.25, blocks(theta))

        def log_partition(theta):
            return traced("log_partition")(blocks(theta))

        return fw.grad(log_partition)(theta), fw.hessian(log_partition)(theta), fw.grad(loss)(theta)

    gradient, hessian, slope = fw.run(fw.vmap(derivatives), fw.array(thetas))
    mean = flatten_tree(reference("to_mean")(blocks(thetas))).reshape(-1, len(thetas)).T
    assert_close(gradient, mean, 1e-12)
    assert_close(hessian, reference("fisher")(blocks(thetas)), 1e-12)
    assert_close(slope, mean - flatten_tree(reference("statistics")(0.25)), 1e-12)


def test_a_vector_family_at_its_removable_singularity(fw):
    log_partition = compile_backend("von_mises_fisher", fw.name).log_partition
    actual = fw.run(
        lambda theta: (fw.grad(log_partition)(theta), fw.hessian(log_partition)(theta)), fw.array(np.zeros(3))
    )
    assert_close(actual, (np.zeros(3), np.eye(3) / 3), 1e-9)


def test_classical_parameters_at_a_removable_singularity(fw):
    logpdf = compile_backend("continuous_bernoulli", fw.name).logpdf
    slope = fw.grad(lambda p: logpdf(0.75, p))
    # With θ = logit p the score is (x − 1/2)·4 at p = 1/2, and its derivative −16/12.
    assert_close(fw.run(lambda p: (slope(p), fw.grad(slope)(p)), fw.array(0.5)), (1.0, -4 / 3), 1e-7)


def test_closed_ends_have_one_sided_derivatives(fw):
    bernoulli, von_mises = compile_backend("bernoulli", fw.name), compile_backend("von_mises", fw.name)

    def slopes(zero):
        functions = (
            lambda p: bernoulli.logpdf(0, p),
            lambda p: bernoulli.logpdf(1, 1 - p),
            lambda k: von_mises.logpdf(1, 0, k),
        )
        return tuple(fw.grad(function)(zero) for function in functions)

    assert_close(fw.run(slopes, fw.array(0.0)), (-1.0, -1.0, np.cos(1)), 1e-12)


def test_masked_elements_pass_no_gradient(fw):
    gamma = compile_backend("gamma", fw.name)
    x, scale = fw.array([2.0, -1.0, 0.0, np.nan, np.inf, 2.0]), fw.array([1.0, 1, 1, 1, 1, -1])

    def total(alpha):
        values = gamma.logpdf(x, alpha * scale, 1.5), -gamma.loss(x, (alpha * scale - 1, -1.5))
        return sum(fw.where(abs(v) < np.inf, v, 0.0).sum() for v in values), values

    slope, values = fw.run(fw.grad(total, has_aux=True), fw.array(3.0))
    assert_close(slope, 2 * (np.log(3) - special.digamma(3)), 1e-12)
    assert_close(values[0], compile_backend("gamma").logpdf(np.asarray(x), 3 * np.asarray(scale), 1.5), 1e-12)


def test_a_bad_row_does_not_spoil_a_shared_matrix(fw):
    normal, sigma = compile_backend("multivariate_normal", fw.name), np.array([[2.0, 0.5], [0.5, 1.0]])
    x = fw.array([[1.0, -1.0], [np.nan, 0.0]])
    slope = fw.run(fw.grad(lambda sigma: normal.logpdf(x, [0.0, 0.0], sigma)[0]), fw.array(sigma))
    solved = np.linalg.solve(sigma, [1, -1])
    assert_close(slope, (np.outer(solved, solved) - np.linalg.inv(sigma)) / 2, 1e-12)
    actual = fw.run(lambda s: normal.entropy([0.0, 0.0], s), fw.array(np.stack([sigma, -sigma])))
    assert np.isnan(flatten_tree(actual)).tolist() == [False, True]


def test_the_form_with_less_rounding_is_chosen_without_the_host(fw):
    poisson, rates = compile_backend("poisson", fw.name), np.array([2.0, 1e12])
    counts = fw.array([1.0, 1e12 + 1e6])
    slope, value = fw.run(
        fw.grad(lambda r: (lambda v: (v.sum(), v))(poisson.logpdf(counts, r)), has_aux=True), fw.array(rates)
    )
    assert_close(value, compile_backend("poisson").logpdf(np.asarray(counts), rates), 1e-12)
    assert_close(np.asarray(slope) / [-0.5, 1e-6], np.ones(2), 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 4e-15), (np.float32, 2e-6)])
def test_log_gamma_and_its_derivatives_across_the_joins_of_their_series(fw, dtype, tolerance):
    xp = compile_backend("gamma", fw.name)._TracedBackend
    joins = np.arange(0.5, 9, 0.5, dtype=dtype)
    x = np.concatenate([joins, np.nextafter(joins, 0), np.array([1e-15, 1e-3, 30, 1e15], dtype)])

    def functions(x):
        slope = fw.grad(lambda x: xp(x).gammaln(x).sum())
        return xp(x).gammaln(x), slope(x), xp(x).digamma(x), fw.grad(lambda x: xp(x).digamma(x).sum())(x)

    exact = x.astype(float)
    expected = special.gammaln(exact), special.digamma(exact), special.digamma(exact), special.polygamma(1, exact)
    assert_close(fw.run(functions, fw.array(x)), expected, tolerance)


def test_a_product_is_not_rounded_before_it_is_subtracted(fw):
    n, p = 1e15 + 3, 0.3
    k = np.round(n * p + 3e7)
    actual = fw.run(
        lambda *at: compile_backend("binomial", fw.name).logpdf(at[0], at[1], n=at[2]), *map(fw.array, (k, p, n))
    )
    assert_close(actual, compile_backend("binomial").logpdf(k, p, n=n), 1e-12)


@pytest.mark.parametrize("name", ["binomial", "gamma", "multivariate_normal", "von_mises"])
@pytest.mark.slow
def test_common_families_borrow_no_function_from_the_host(name):
    assert not any("the function" in note for note in generate_traced_body(load_family(name), "jax")[1])


def test_the_gradient_in_a_large_float32_matrix(fw):
    normal, eye = compile_backend("multivariate_normal", fw.name), np.eye(100, dtype=np.float32)
    kl = fw.grad(lambda sigma: normal.kl((eye[0], sigma), (eye[0], eye)))
    assert_close(fw.run(kl, fw.array(eye * 1.125)), eye / 18, 1e-6)


def test_known_constants_have_derivatives_too(fw):
    traced = compile_backend("pareto", fw.name)
    loss = fw.grad(lambda x_m: traced.loss(3.0, -3.5, x_m=x_m))
    assert_close(fw.run(loss, fw.array(2.0)), -2.5 / 2, 1e-10)


def test_the_curvature_of_kl_between_equal_members_is_the_information(fw):
    kl = compile_backend("normal", fw.name).kl
    hessian = fw.run(fw.hessian(lambda q: kl((1.0, 2.0), (q[0], q[1]))), fw.array([1.0, 2.0]))
    assert_close(hessian, np.diag([1 / 4, 2 / 4]), 1e-12)


def test_from_mean_is_differentiated_implicitly_to_any_order(fw):
    traced = compile_backend("continuous_bernoulli", fw.name)
    slope = fw.grad(lambda mu: traced.from_mean(mu))
    actual = fw.run(fw.vmap(lambda mu: (slope(mu), fw.grad(slope)(mu))), fw.array([0.5, 0.9]))
    theta = compile_backend("continuous_bernoulli").from_mean(0.9)
    second, third = (
        1 / theta**2 - 0.25 / np.sinh(theta / 2) ** 2,
        -2 / theta**3 + 0.25 / np.sinh(theta / 2) ** 2 / np.tanh(theta / 2),
    )
    assert_close(actual, (np.array([12, 1 / second]), np.array([0, -third / second**3])), 1e-8)


def test_float32_stays_float32_and_keeps_its_digits(fw):
    traced, theta = compile_backend("continuous_bernoulli", fw.name), np.float32([0, 1e-4, 0.05, 1, 50, 100])
    actual = fw.run(lambda t: (traced.log_partition(t), traced.to_mean(t), traced.fisher(t)), fw.array(theta))
    assert {np.asarray(value).dtype for value in actual} == {np.dtype("float32")}
    assert_close(actual, compile_backend("continuous_bernoulli").cumulants(theta.astype(float)), 3e-5)


@pytest.mark.parametrize("name", ["wishart", "poisson"])
@pytest.mark.slow
def test_draws(fw, name):
    assert_samples_match_numpy(fw, name)


def test_draws_follow_the_generator_and_are_nan_for_bad_parameters(fw):
    for traced, extra in ((compile_backend("poisson", fw.name), ()), (compile_backend("normal", fw.name), (0.0,))):
        three = fw.run(
            lambda p, f=traced.sample, e=extra: tuple(f(*e, p, size=(20, 2), rng=fw.rng(s)) for s in (0, 0, 1)),
            fw.array([9.0, -1.0]),
        )
        first, again, other = map(np.asarray, three)
        assert np.isnan(first[:, 1]).all()
        assert (first[:, 0] == again[:, 0]).all()
        assert (first[:, 0] != other[:, 0]).any()


def test_variates_are_reparameterized(fw):
    gamma = compile_backend("gamma", fw.name)
    slope = fw.run(fw.grad(lambda alpha: gamma.sample(alpha, 2.0, size=4000, rng=fw.rng(0)).mean()), fw.array(3.0))
    assert abs(slope - 0.5) < 0.01  # four standard errors


@pytest.mark.slow
def test_host_variates_are_differentiated_through_the_cdf(fw):
    sample = compile_backend("inverse_gaussian", fw.name).sample
    slope = fw.run(fw.grad(lambda mu: sample(mu, 8.0, size=4000, rng=fw.rng(0)).mean()), fw.array(2.0))
    assert abs(slope - 1) < 0.06  # E[x] = μ; about five standard errors
    with pytest.raises(NotImplementedError, match="no derivative"):
        sample = compile_backend("von_mises_fisher", fw.name).sample
        fw.run(fw.grad(lambda kappa: sample(kappa=kappa, mu=[0.0, 1.0], rng=fw.rng(0))[0]), fw.array(3.0))


def test_fit_maps_over_data_sets(fw):
    traced, x = compile_backend("gamma", fw.name), np.random.default_rng(0).gamma(2, size=(2, 30))
    weights = np.linspace(1, 2, 30)
    actual = fw.run(fw.vmap(lambda x: traced.fit(x, weights)), fw.array(x))
    assert_close(actual, np.transpose([compile_backend("gamma").fit(row, weights) for row in x]), 1e-12)
    with pytest.raises(ValueError, match="outside the support"):
        traced.fit(fw.array([1.0, -1.0]))


def test_autograd_differentiates_twice():
    fw = Torch()
    traced, theta = compile_backend("gamma", "torch"), fw.array([1.5, -2.0]).requires_grad_()
    for function in (traced.log_partition, lambda theta: traced.from_mean(traced.to_mean(theta))[0] ** 2):
        assert fw.torch.autograd.gradgradcheck(lambda theta, f=function: f(tuple(theta)), [theta])


def test_forward_mode_nests_in_torch():
    fw, traced = Torch(), compile_backend("gamma", "torch")
    forward = fw.torch.func.jacfwd
    second = fw.vmap(forward(forward(lambda theta: traced.log_partition((theta, -1.0)))))(fw.array([1.0, 4.0]))
    assert_close(second, special.polygamma(1, [2, 5]), 1e-13)


def test_jax_runs_outside_jit_and_needs_a_key():
    fw, traced = Jax(), compile_backend("exponential", "jax")
    assert_close(fw.grad(lambda rate: traced.logpdf(2.0, rate))(4.0), 1 / 4 - 2, 1e-12)
    with pytest.raises(ValueError, match="no global generator"):
        traced.sample(1.0)


@pytest.mark.slow
def test_generation_needs_no_framework_and_says_what_is_lacking(tmp_path):
    script = (
        "import sys; sys.modules.update(jax=None, torch=None)\n"
        "from expfam_sym.cli import main\n"
        "sys.argv = ['expfam', 'derive', 'poisson', '--backend', 'jax', '-o', '.']; main()"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    header = " ".join(ast.get_docstring(ast.parse((tmp_path / "poisson.py").read_text())).split())
    for text in (done.stderr, header):
        assert "audited in NumPy, not in JAX" in text
        assert "host computes entropy, ppf, isf, sample, fit" in text


def test_an_unknown_back_end_is_bad_input():
    with pytest.raises(InvalidSpec, match="no back end 'keras'"):
        generate_traced_body(load_family("gamma"), "keras")


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_traced_kernels_hide_none_of_numpy_and_take_the_same_arguments(backend):
    package = Path(compiler.__file__).parents[1]
    paths = [*package.glob("kernels/[a-z]*.py"), *package.glob("backends/[a-z]*.py")]
    assert len({path.stem for path in paths}) == len(paths)
    paths = [
        p
        for p in paths
        if p.stem != "framework" and (p.stem.startswith(f"for_{backend}") or not p.stem.startswith("for_"))
    ]
    nodes = [node for path in paths for node in ast.parse(path.read_text()).body]
    counts = Counter(node.name for node in nodes if hasattr(node, "name"))
    counts.update(ast.unparse(node.targets[0]) for node in nodes if isinstance(node, ast.Assign))
    assert [name for name, count in counts.items() if count > 1] == []
    arity = {node.name: len(node.args.args) for node in nodes if isinstance(node, ast.FunctionDef)}
    assert [name for name, count in arity.items() if arity.get(name.removeprefix("_traced"), count) != count] == []
