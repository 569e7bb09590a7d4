"""The numba modules against the NumPy modules and the audit, from Python and from compiled code."""

import inspect
import os
import pickle
import subprocess
import sys
from functools import cache
from unittest import mock

import numpy as np
import pytest

from expfam_sym.compiler.module import generate_body
from expfam_sym.compiler.numba_module import generate_numba_body
from expfam_sym.compiler.selection import select_functions
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.loader import load_module
from expfam_sym.parsing.load import load_spec
from expfam_sym.verification.accuracy.audit import audit_module

from support.families import CATALOG_PARAMETERS, load_family

numba = pytest.importorskip("numba")

# Both modules are within 1e-12 of the truth, but for what the rounding of their inputs would cause.
RTOL, ATOL = 1e-11, 1e-14
SAMPLE_COUNT = 501
# By family: ordinary parameters, and the known constants.
FAMILIES = {
    "normal": ((0.7, 1.8), {}),
    "gamma": ((2.6, 1.7), {}),
    "beta": ((2.6, 4.2), {}),
    "poisson": ((6.5,), {}),
    "von_mises": ((0.4, 2.5), {}),
    "bernoulli": ((0.2,), {}),
    "binomial": ((0.2,), {"n": 30}),
    "negative_binomial": ((0.2,), {"r": 2.5}),
    "inverse_gaussian": ((1.5, 2.0), {}),
    "log_normal": ((0.3, 0.8), {}),
    "laplace_known_mean": ((1.5,), {"mu": 0.5}),
    "weibull_known_shape": ((1.5,), {"k": 2.5}),
    "pareto_known_minimum": ((9.0,), {}),
    "continuous_bernoulli": ((0.2,), {}),
}


@cache
def generate_numba_source(name):
    return generate_numba_body(load_family(name))


def compile_numba(name):
    return load_module(generate_numba_source(name)[0], name)


@cache
def compile_numpy(name):
    return load_module(generate_body(load_family(name)), name)


def get_fused_functions(module):
    return {fused.fallback.__name__: fused for fused in module._FUSED_FUNCTIONS.values()}


def assert_same_result(actual, expected):
    assert type(actual).__name__ == type(expected).__name__
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_result(*pair)
    else:
        np.testing.assert_allclose(actual, expected, rtol=RTOL, atol=ATOL, strict=True)


def list_calls(name, rng):
    """Return the arguments and keywords of each elementwise function, at random members of the family."""
    module, (center, constants) = compile_numpy(name), FAMILIES[name]
    constants = {key: constants.get(key, 1.5) for key in module.INFO.get("known", constants)}

    def get_keywords(function):
        return {
            key: constants[key] for key in constants if key in inspect.signature(getattr(module, function)).parameters
        }

    def call(function, *args, **options):
        return getattr(module, function)(*args, **get_keywords(function), **options)

    p, q = (tuple(value * 4 ** rng.uniform(-1, 1, SAMPLE_COUNT) for value in center) for _ in range(2))
    x, theta, other_theta = call("sample", *p, rng=rng), call("to_natural", *p), call("to_natural", *q)
    mu = call("to_mean", theta)
    arguments = {
        "logpdf pdf cdf sf logcdf logsf": (x, *p),
        "mean variance entropy to_natural": p,
        "kl": (p, q),
        "statistics log_carrier": (x,),
        "from_natural log_partition partition to_mean fisher cumulants": (theta,),
        "from_mean dual": (mu,),
        "loss": (x, theta),
        "bregman": (theta, other_theta),
        "dual_bregman": (mu, call("to_mean", other_theta)),
    }
    return {f: (args, get_keywords(f)) for functions, args in arguments.items() for f in functions.split()}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_loops_match_numpy_and_rarely_need_it(name):
    module, calls = compile_numba(name), list_calls(name, np.random.default_rng(0))
    fused_functions = get_fused_functions(module)
    assert {"logpdf", "log_partition", "to_mean", "kl"} <= set(fused_functions)
    for function, fused in fused_functions.items():
        args, keywords = calls[function]
        with mock.patch.object(fused, "call_fallback", wraps=fused.call_fallback) as fallback:
            actual = getattr(module, function)(*args, **keywords)
        assert_same_result(actual, getattr(compile_numpy(name), function)(*args, **keywords))
        fallback_count = sum(max(map(np.size, call.args[0])) for call in fallback.call_args_list)
        # A carrier such as log C(n, 0) cancels to an exact 0, which only mpmath can confirm.
        assert fallback_count <= 0.02 * SAMPLE_COUNT or function == "log_carrier", function


@pytest.mark.slow
@pytest.mark.parametrize("function", ["logpdf", "kl", "logcdf"])
@pytest.mark.parametrize("name", ["normal", "gamma", "poisson", "inverse_gaussian"])
def test_loops_match_numpy_at_every_magnitude(name, function):
    # The rows are ordered by their range of exponents, since an exception flag rejects its neighbours too.
    rng, count = np.random.default_rng(1), len(FAMILIES[name][0])
    x, *parameters = 10 ** (np.repeat([2, 8, 30, 100, 300], 96) * rng.uniform(-1, 1, (2 * count + 1, 480)))
    p, q = tuple(parameters[:count]), tuple(parameters[count:])
    args = (p, q) if function == "kl" else (np.rint(x) if name == "poisson" else x, *p)
    actual, expected = (getattr(module, function)(*args) for module in (compile_numba(name), compile_numpy(name)))
    np.testing.assert_allclose(actual, expected, rtol=RTOL, atol=3e-308)


@pytest.mark.slow
@pytest.mark.parametrize("name", CATALOG_PARAMETERS)
def test_every_stage_traces_to_valid_llvm(name):
    from llvmlite import binding, ir

    module, target = load_module(generate_numba_body(derive_family(load_spec(name)))[0], name), ir.Module()
    functions = getattr(module, "_FUSED_FUNCTIONS", {}).values()
    for fused in functions:
        input_count = sum(count or 1 for count in fused.component_counts) + len(fused.keywords)
        input_types = [ir.DoubleType().as_pointer()] + [ir.DoubleType()] * (input_count - 1)
        for stage in fused.stages:
            module._define_loop(target, stage, 2, 1, input_types, fused.output_count)
    binding.parse_assembly(str(target)).verify()
    assert sum(f.name.startswith("fused_loop") for f in target.functions) == sum(len(f.stages) for f in functions)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "gamma", "beta", "poisson", "binomial", "von_mises"])
def test_module_passes_the_audit(name):
    audit = audit_module(load_family(name), compile_numba(name), skips_slow_cases=False)
    assert not audit.violations


@pytest.mark.slow
@pytest.mark.parametrize("function", ["logpdf", "pdf", "cdf", "logsf"])
@pytest.mark.parametrize("name", ["normal", "gamma"])
def test_special_values_match_numpy(name, function):
    values = np.array([-np.inf, -1, -0.0, 0, 5e-324, 1e-200, 1, 1e3, 1e200, np.inf, np.nan])
    for inputs in ((values, 2.0, 1.5), (1.5, values, 1.5), (1.5, 2.0, values), (values, values, values)):
        assert_same_result(
            *(getattr(module, function)(*inputs) for module in (compile_numba(name), compile_numpy(name)))
        )


@pytest.mark.slow
def test_intermediate_overflow_and_underflow_reach_numpy():
    # σ² leaves the range of float64 while the result is finite, so only the exception flags show it.
    sigma = np.ones(20_000)
    sigma[[5, 9000, 19_999]] = 1e160, 1e-160, 1e-154
    standard = -0.5 * 3**2 - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(
        compile_numba("normal").logpdf(3 * sigma, 0, sigma), standard - np.log(sigma), rtol=1e-14
    )


@pytest.mark.slow
def test_cancellation_is_resolved_without_numpy():
    module, reference = compile_numba("gamma"), compile_numpy("gamma")
    near = (2.5 + np.geomspace(1e-3, 1e-1, 50), np.full(50, 1.5))
    for function, args in (("logpdf", (1e9 + np.arange(50.0), 1e9, 1.0)), ("kl", ((2.5, 1.5), near))):
        with mock.patch.object(get_fused_functions(module)[function], "call_fallback", side_effect=AssertionError):
            np.testing.assert_allclose(
                getattr(module, function)(*args), getattr(reference, function)(*args), rtol=2e-12
            )


@pytest.mark.slow
def test_inputs_broadcast_and_convert_as_in_numpy():
    module, reference, grid = compile_numba("gamma"), compile_numpy("gamma"), np.arange(1.0, 71).reshape(7, 10)
    read_only = np.broadcast_to(grid[0], (3, 10))
    for x, alpha in [
        (2, 3), (np.float32(2), np.array(3.0)), ([1, 2], [[3], [4]]), (grid.T, grid[:, 0]), (grid[::2, ::-3], 2),
        (grid.astype(np.float32), True), (grid.astype(">f8"), 2), (read_only, 2), (np.ones((1, 1)), 2),
        (np.empty((0, 3)), [1, 2, 3]), *((grid.ravel()[:size], 2) for size in range(1, 70)),
    ]:  # fmt: skip
        assert_same_result(module.logpdf(x, alpha, beta=0.5), reference.logpdf(x, alpha, 0.5))
    with pytest.raises(ValueError, match="broadcast"):
        module.logpdf(np.ones(2), np.ones(3), 1)
    with pytest.raises(ValueError, match="ambiguous"):
        module.log_partition(np.ones(2))
    with pytest.raises(TypeError, match="beta"):
        module.logpdf(1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("thread_count", [1, 3])
def test_large_batch_is_split_into_tasks(thread_count, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
    x, alpha = np.linspace(-0.1, 9, 400_001), np.array([[0.5], [2.0], [np.nan]])
    assert_same_result(compile_numba("gamma").logpdf(x, alpha, 2.0), compile_numpy("gamma").logpdf(x, alpha, 2.0))


@pytest.mark.slow
def test_functions_are_callable_from_compiled_code():
    def call_functions(x, alpha):
        theta = module.to_natural(alpha, 2)
        return (
            module.logpdf(x, alpha, beta=2), module.sf(x, alpha, 2.0), module.entropy(alpha, 2.0), theta,
            module.from_natural(theta), module.cumulants(theta), module.kl((alpha, 2), (3, 1.0)),
        )  # fmt: skip

    module = compile_numba("gamma")
    compiled = numba.njit(call_functions)
    for x, alpha in ((0.5, 1.5), (-1.0, 1.5), (0.5, -1.0), (1e300, 1e300), (np.array([0.5, 0.0, np.nan]), 1.5)):
        np.testing.assert_allclose(
            *(np.hstack([np.ravel(v) for v in flatten_result(f(x, alpha))]) for f in (compiled, call_functions)),
            rtol=RTOL,
        )


def flatten_result(result):
    return [leaf for part in result for leaf in flatten_result(part)] if isinstance(result, tuple) else [result]


@pytest.mark.slow
def test_parallel_loop_passes_known_constants_and_reaches_numpy():
    logpmf, x = compile_numba("binomial").logpmf, np.array([0, 3, 2.5, np.nan, 10, 11] * 20)

    @numba.njit(parallel=True)
    def evaluate_all(x):
        values = np.empty(len(x))
        for i in numba.prange(len(x)):
            values[i] = logpmf(x[i], 0.3, n=10)
        return values

    assert_same_result(evaluate_all(x), compile_numpy("binomial").logpmf(x, 0.3, n=10))


@pytest.mark.slow
def test_wrong_type_in_compiled_code_names_the_argument():
    log_partition = compile_numba("gamma").log_partition
    with pytest.raises(numba.TypingError, match="theta must be a tuple of 2 real numbers"):
        numba.njit(lambda: log_partition(1.0))()


@pytest.mark.slow
def test_module_keeps_the_numpy_interface():
    module, reference = compile_numba("gamma"), compile_numpy("gamma")
    assert module.__all__ == reference.__all__
    assert inspect.signature(module.logpdf) == inspect.signature(reference.logpdf)
    assert pickle.loads(pickle.dumps(module.logpdf)) is module.logpdf
    assert module.Distribution(2, 3).cdf(0.5) == module.cdf(0.5, 2, 3)
    assert_same_result(module.fit([1, 2, 4]), reference.fit([1, 2, 4]))
    selected = load_module(select_functions(generate_numba_source("gamma")[0], ["entropy"]), "gamma")
    assert list(get_fused_functions(selected)) == ["entropy"]
    assert selected.entropy(2, 3) == module.entropy(2, 3)


def run_script(directory, script, **environment):
    (directory / "gamma.py").exists() or (directory / "gamma.py").write_text(
        generate_numba_source("gamma")[0], encoding="utf-8"
    )
    command = [sys.executable, "-c", f"import gamma, numba, numpy as np\n{script}"]
    return subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.slow
def test_second_process_loads_the_cached_loop(tmp_path):
    script = """
value = gamma.logpdf(np.arange(1.0, 9), 2, 3).sum() + numba.njit(lambda: gamma.mean(2, 3))()
print(len(gamma.logpdf.fused.dispatchers[0].stats.cache_hits), value)
"""
    (first_hits, first_value), (second_hits, second_value) = (run_script(tmp_path, script).split() for _ in range(2))
    assert (first_hits, second_hits) == ("0", "1")
    assert first_value == second_value


@pytest.mark.slow
@pytest.mark.skipif("sse2" not in numba.core.codegen.get_host_cpu_features(), reason="names x86 instructions")
@pytest.mark.parametrize(
    ("processor", "features", "register"),
    [("x86-64-v4", "+avx,+avx2,+fma,+avx512f,+avx512dq", "zmm"), ("x86-64-v3", "+avx,+avx2,+fma", "ymm")],
)
def test_loops_use_only_vector_arithmetic(processor, features, register, tmp_path):
    # The code is compiled and not run, so this processor need not have the instructions.
    script = """
vector = numba.float64[::1]
for fused in (gamma.logpdf.fused, gamma.cdf.fused):
    dispatcher = gamma._compile_stage(fused.fallback, fused.key, 0)
    dispatcher.compile((numba.intp[::1], numba.types.UniTuple(vector, 3), numba.types.UniTuple(vector, 1)))
    print(dispatcher.inspect_asm(dispatcher.signatures[0]).partition("fused_loop:")[2].partition(".Lfunc_end")[0])
"""
    assembly = run_script(tmp_path, script, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)
    instructions = [line.split() for line in assembly.splitlines() if line.strip()]
    arithmetic = [words for words in instructions if words[0].startswith(("vfmadd", "vmul", "vdiv"))]
    assert len(arithmetic) > 100
    assert all(words[0].endswith("pd") and register in "".join(words) for words in arithmetic)
    assert not any(words[0].startswith("call") for words in instructions)
