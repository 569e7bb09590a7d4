"""Check and time generated JAX or PyTorch modules on a CUDA device, or on the CPU if there is none.

`generate` writes the modules. The other tasks need only NumPy, SciPy, mpmath and the framework; `efax` needs efax too.

python benchmarks/backends_device.py generate jax|torch modules [NAME...]
python benchmarks/backends_device.py check|time|efax jax|torch|torch-eager modules [NAME...]
"""

import argparse
import contextlib
import functools
import importlib.util
import sys
import time
import timeit
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
# By family: the range of each parameter.
PARAMETERS = {
    "normal": [(-3, 3), (0.5, 5)],
    "gamma": [(1, 5), (1, 5)],
    "beta": [(1, 5), (1, 5)],
    "poisson": [(1, 5)],
    "exponential": [(1, 5)],
    "bernoulli": [(0.1, 0.9)],
    "chi_squared": [(2, 9)],
    "von_mises": [(-3, 3), (0.01, 50)],
    "exponential_beta": [(1, 5), (1, 5)],
    "sinh_normal": [(-3, 3), (0.5, 5)],
    "odds_gamma": [(1, 5), (1, 5)],
    "log_chi_squared": [(2, 9)],
    "inverse_exponential": [(1, 5)],
    "continuous_bernoulli": [(0.499, 0.501)],
    "generalized_inverse_gaussian": [(0.5, 3)] * 3,
    "conway_maxwell_poisson": [(0.5, 4), (0.7, 2)],
    "quartic": [(0.5, 2)] * 3,
}
POSITIVE, REAL = "(0, oo)", "(-oo, oo)"
# Families outside the catalog: the density, its variable and its parameters.
SPECS = {
    "exponential_beta": ("exp(-a*x) * (1 - exp(-x))**(b - 1) / beta(a, b)", POSITIVE, {"a": POSITIVE, "b": POSITIVE}),
    "sinh_normal": ("cosh(x) * exp(-(sinh(x) - m)**2 / (2*s**2)) / (s*sqrt(2*pi))", REAL, {"m": REAL, "s": POSITIVE}),
    "odds_gamma": (
        "b**a * x**(a - 1) * (1 - x)**(-a - 1) * exp(-b*x/(1 - x)) / gamma(a)",
        "(0, 1)",
        {"a": POSITIVE, "b": POSITIVE},
    ),
    "log_chi_squared": ("exp(n*x/2 - exp(x)/2) / (2**(n/2) * gamma(n/2))", REAL, {"n": POSITIVE}),
    "inverse_exponential": ("r * exp(-r/x) / x**2", POSITIVE, {"r": POSITIVE}),
}
# Their peers: the framework's distribution of y, and the function of x that gives y and log |dy/dx|.
TRANSFORMS = {
    "exponential_beta": ("beta", lambda xp, x: (xp.exp(-x), -x)),
    "sinh_normal": ("normal", lambda xp, x: (xp.sinh(x), xp.log(xp.cosh(x)))),
    "odds_gamma": ("gamma", lambda xp, x: (x / (1 - x), -2 * xp.log1p(-x))),
    "log_chi_squared": ("chi_squared", lambda xp, x: (xp.exp(x), x)),
    "inverse_exponential": ("exponential", lambda xp, x: (1 / x, -2 * xp.log(x))),
}
REPEAT_COUNT = 5


class Jax:
    def __init__(self, is_timed):
        import jax
        from jax.scipy import stats

        jax.config.update("jax_enable_x64", not is_timed or jax.default_backend() == "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax, self.to_device, self.compile, self.wait = jax, jax.numpy.asarray, jax.jit, jax.block_until_ready
        self.xp, self.to_host, self.device_name = jax.numpy, np.asarray, jax.devices()[0].device_kind
        self.peers = {
            "normal": stats.norm.logpdf,
            "gamma": lambda x, alpha, beta: stats.gamma.logpdf(x, alpha, scale=1 / beta),
            "beta": stats.beta.logpdf,
            "poisson": stats.poisson.logpmf,
            "exponential": lambda x, rate: stats.expon.logpdf(x, scale=1 / rate),
            "bernoulli": stats.bernoulli.logpmf,
            "chi_squared": stats.chi2.logpdf,
            "von_mises": lambda x, mu, kappa: stats.vonmises.logpdf(x - mu, kappa),
        }

    def add_gradient(self, function):
        """Return the function that gives the sum of `function(x, *parameters)` and its gradient in the parameters."""
        return self.jax.jit(lambda x, *p: self.jax.value_and_grad(lambda p: function(x, *p).sum())(p))

    def call_without_host(self, function, *args):
        return self.jax.export.export(self.jax.jit(function))(*args).call(*args)  # raises if there is a callback


class Torch:
    def __init__(self, is_compiled):
        import torch

        self.torch, self.xp, self.is_cuda = torch, torch, torch.cuda.is_available()
        self.device_name = torch.cuda.get_device_name() if self.is_cuda else "cpu"
        self.to_device = functools.partial(torch.tensor, device="cuda" if self.is_cuda else "cpu")
        self.to_host, self.is_compiled = lambda x: x.detach().cpu().numpy(), is_compiled
        names = {"chi_squared": "Chi2", "von_mises": "VonMises"}
        names |= {name: name.title() for name in ("normal", "gamma", "beta", "poisson", "exponential", "bernoulli")}
        self.peers = {name: functools.partial(self.compute_log_prob, cls) for name, cls in names.items()}

    def compute_log_prob(self, class_name, x, *parameters):
        return getattr(self.torch.distributions, class_name)(*parameters, validate_args=False).log_prob(x)

    def compile(self, function):
        if not self.is_compiled:
            return function
        self.torch._dynamo.config.recompile_limit = 1000  # the peers share one code object
        return self.torch.compile(function, fullgraph=True, dynamic=False)

    def wait(self, _):
        if self.is_cuda:
            self.torch.cuda.synchronize()

    def add_gradient(self, function):
        def compute_gradient(x, *parameters):
            leaves = [p.detach().requires_grad_() for p in parameters]
            total = function(x, *leaves).sum()
            return total, self.torch.autograd.grad(total, leaves)

        return compute_gradient

    def call_without_host(self, function, *args):
        function(*args)  # compilation may synchronize
        with contextlib.ExitStack() as stack:
            if self.is_cuda:
                self.torch.cuda.set_sync_debug_mode("error")
                stack.callback(self.torch.cuda.set_sync_debug_mode, "default")
            return function(*args)


def make_peer(framework, name):
    """Return the framework's own log-density of family `name`."""
    if name not in TRANSFORMS:
        return framework.peers[name]
    base_name, transform = TRANSFORMS[name]

    def compute_logpdf(x, *parameters):
        y, log_jacobian = transform(framework.xp, x)
        return framework.peers[base_name](y, *parameters) + log_jacobian

    return compute_logpdf


def write_modules(directory, backend, name):
    from expfam_sym.compiler.backends import generate_traced_body
    from expfam_sym.compiler.module import generate_body
    from expfam_sym.derivation.canonical import derive_family
    from expfam_sym.parsing.load import load_spec

    if name in SPECS:
        density, support, parameters = SPECS[name]
        family = derive_family(load_spec(density, variable={"x": support}, parameters=parameters, name=name))
    else:
        family = derive_family(load_spec(name))
    for key, source in {"numpy": generate_body(family), backend: generate_traced_body(family, backend)[0]}.items():
        (directory / key).mkdir(parents=True, exist_ok=True)
        (directory / key / f"{name}.py").write_text(source, encoding="utf-8")


def load_module(path):
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def sample_parameters(name, shape):
    """Return parameters that float32 holds exactly, so that both precisions see the same inputs."""
    return [np.asarray(rng.uniform(*bounds, shape), np.float32).astype(float) for bounds in PARAMETERS[name]]


def to_tuple(value):
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def pack_blocks(values):
    return tuple(values) if len(values) > 1 else values[0]


def check_family(framework, name, reference, module):
    """Print the largest errors against the NumPy module, relative to 1 + the magnitude.

    The columns are `logpdf`, its gradient, `logcdf`, its gradient, `kl` and `from_mean`.
    """
    p, q = sample_parameters(name, 200), sample_parameters(name, 200)
    x = np.asarray(reference.sample(*p, rng=rng), np.float32).astype(float)
    mean = [np.float32(m).astype(float) for m in to_tuple(reference.to_mean(reference.to_natural(*p)))]

    def differentiate(function, index, step=1e-4):
        shifted = ([v + (i == index) * k * step for i, v in enumerate(p)] for k in (2, 1, -1, -2))
        return np.dot([-1, 8, -8, 1], [function(x, *values) for values in shifted]) / (12 * step)

    cases = []
    for key in ("logpdf", "logcdf"):
        function, expected = getattr(module, key), getattr(reference, key)
        function = framework.compile(function) if key == "logpdf" else function
        gradient = [differentiate(expected, i) for i in range(len(p))]
        cases.append((function, [x, *p], expected(x, *p)))
        cases.append((lambda *v, f=function: framework.add_gradient(f)(*v)[1], [x, *p], gradient))
    cases.append((lambda *v: module.kl(v[: len(p)], v[len(p) :]), [*p, *q], reference.kl(*map(pack_blocks, (p, q)))))
    cases.append((lambda *v: module.from_mean(pack_blocks(v)), mean, reference.from_mean(pack_blocks(mean))))
    for dtype in (np.float64, np.float32):
        errors = []
        for function, inputs, expected in cases:
            actual = framework.call_without_host(function, *(framework.to_device(v.astype(dtype)) for v in inputs))
            pairs = zip(to_tuple(actual), to_tuple(expected), strict=True)
            errors.append(np.max([abs(framework.to_host(a) - b) / (1 + abs(b)) for a, b in pairs]))
        print(f"| `{name}` | {dtype.__name__} | {' | '.join(f'{error:.0e}' for error in errors)} |", flush=True)


def compare_times(framework, *calls):
    """Return the least time of the first call, and the second one's over it. On a CPU these are CPU times."""
    timer = time.process_time if framework.device_name == "cpu" else time.perf_counter
    timers = [timeit.Timer(lambda call=call: framework.wait(call()), timer=timer) for call in calls]
    ours, peer = np.min([[t.timeit(2) / 2 for t in timers] for _ in range(REPEAT_COUNT)], 0)
    return ours, peer / ours


def print_times(name, cells):
    print(
        f"| `{name}` | {' | '.join(f'{seconds * 1e3:.2f} ms | {ratio:.2f}' for seconds, ratio in cells)} |", flush=True
    )


def time_family(framework, name, reference, module):
    """Print the time of `logpdf`, and of its sum with the gradient, each with its speed over the framework's own.

    The parameters are first shared and then arrays. A CPU takes 1e6 points in float64, and a GPU 1e7 in float32.
    """
    size, dtype = (10**6, np.float64) if framework.device_name == "cpu" else (10**7, np.float32)
    functions, cells = [framework.compile(f) for f in (module.logpdf, make_peer(framework, name))], []
    for shape in ((), size):
        p = sample_parameters(name, shape)
        inputs = [framework.to_device(np.asarray(v, dtype)) for v in (reference.sample(*p, size=size, rng=rng), *p)]
        is_close = np.isclose(*(framework.to_host(f(*inputs)) for f in functions), rtol=1e-3, atol=1e-3)
        # In float32 a peer's transform of the variable loses its digits at a few points next to a bound.
        assert np.count_nonzero(~is_close) <= (10 if dtype is np.float32 else 0), f"{name} differs from its peer"
        for pair in (functions, map(framework.add_gradient, functions)):
            cells.append(compare_times(framework, *(functools.partial(f, *inputs) for f in pair)))
    print_times(name, cells)
    return [ratio for _, ratio in cells]


def compare_with_efax(framework, name, reference, module, size=10**5):
    """Print the time of `from_mean`, `fisher` and `kl` in float64, each with its speed over efax's.

    A transform of the variable keeps these functions up to a linear map, so efax then takes the base family.
    """
    import efax

    base_name = TRANSFORMS[name][0] if name in TRANSFORMS else name
    base = load_module(Path(reference.__file__).with_stem(base_name))
    natural_class, mean_class, order = {
        "normal": (efax.NormalNP, efax.NormalEP, 1),
        "gamma": (efax.GammaNP, efax.GammaEP, -1),
        "poisson": (efax.PoissonNP, efax.PoissonEP, 1),
        "exponential": (efax.ExponentialNP, efax.ExponentialEP, 1),
        "bernoulli": (efax.BernoulliNP, efax.BernoulliEP, 1),
        "beta": (efax.BetaNP, efax.BetaEP, 0),  # one vector in place of two blocks
        "chi_squared": (efax.ChiSquareNP, efax.ChiSquareEP, 1),
    }[base_name]
    jax, count = framework.jax, len(PARAMETERS[name])

    def to_efax(cls, blocks):
        return cls(*blocks[::order]) if order else cls(jax.numpy.stack(blocks, -1))

    def compute_efax_fisher(*theta):
        return jax.vmap(jax.hessian(lambda t: to_efax(natural_class, list(t)).log_normalizer()))(
            jax.numpy.stack(theta, -1)
        )

    def compute_efax_theta(*mean):
        leaves = jax.tree.leaves(to_efax(mean_class, mean).to_nat())
        return pack_blocks(leaves[::order] if order else list(leaves[0].T))

    def compute_efax_kl(*v):
        return to_efax(natural_class, v[:count]).kl_divergence(to_efax(natural_class, v[count:]))

    def make_call(function, inputs, expected):
        call = functools.partial(jax.jit(function), *map(framework.to_device, to_tuple(inputs)))
        np.testing.assert_allclose(np.array(call()), expected, rtol=1e-3, atol=1e-3)
        return call

    def make_calls(family, from_mean, fisher, kl, get_kl_inputs):
        theta = family.to_natural(*p)
        return (
            make_call(from_mean, family.to_mean(theta), theta),
            make_call(fisher, theta, family.fisher(theta)),
            make_call(kl, (*get_kl_inputs(p), *get_kl_inputs(q)), family.kl(pack_blocks(p), pack_blocks(q))),
        )

    p, q = sample_parameters(name, size), sample_parameters(name, size)
    ours = make_calls(
        reference,
        lambda *v: module.from_mean(pack_blocks(v)),
        lambda *v: module.fisher(pack_blocks(v)),
        lambda *v: module.kl(v[:count], v[count:]),
        tuple,
    )
    peers = make_calls(
        base, compute_efax_theta, compute_efax_fisher, compute_efax_kl, lambda v: to_tuple(base.to_natural(*v))
    )
    cells = [compare_times(framework, *pair) for pair in zip(ours, peers, strict=True)]
    print_times(name, cells)
    return [ratio for _, ratio in cells]


def main():
    tasks = {
        "check": (check_family, PARAMETERS),
        "time": (time_family, [*list(PARAMETERS)[:8], *SPECS]),
        "efax": (compare_with_efax, [*list(PARAMETERS)[:7], *SPECS]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["generate", *tasks])
    parser.add_argument("framework", choices=["jax", "torch", "torch-eager"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    backend, directory = arguments.framework.removesuffix("-eager"), arguments.directory
    if arguments.task == "generate":
        for name in arguments.names or PARAMETERS:
            write_modules(directory, backend, name)
        return
    run_task, default_names = tasks[arguments.task]
    framework = Jax(arguments.task == "time") if backend == "jax" else Torch(is_compiled=arguments.framework == "torch")
    print(arguments.framework, "on", framework.device_name)
    ratios = [
        run_task(framework, name, *(load_module(directory / key / f"{name}.py") for key in ("numpy", backend)))
        for name in arguments.names or default_names
    ]
    if arguments.task != "check":
        logs = np.log(ratios)
        print(f"geometric mean {np.exp(logs.mean()):.2f}, by column {np.exp(logs.mean(0)).round(2)}")


if __name__ == "__main__":
    main()
