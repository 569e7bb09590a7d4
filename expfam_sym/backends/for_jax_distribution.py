"""A family as a NumPyro distribution."""

import functools
from collections.abc import Mapping
from typing import Any

from expfam_sym.backends.arithmetic import _to_arrays
from expfam_sym.backends.domains import _FamilyInterface
from expfam_sym.kernels.precision import Array


def _make_numpyro_class(interface: _FamilyInterface) -> Any:
    """Return the distribution class. It is created on demand, so that a module can be used without NumPyro."""
    from numpyro import distributions

    constraints: Any = distributions.constraints

    class FamilyDistribution(distributions.Distribution):
        arg_constraints = interface.get_constraints(constraints)
        reparametrized_params = list(arg_constraints) * interface.has_rsample
        pytree_data_fields = ("arrays",)
        pytree_aux_fields = ("parameter_names", "dimensions")

        def __init__(self, parameters: Mapping[str, Any], constants: Mapping[str, Any]) -> None:
            values = {**parameters, **constants}
            self.arrays = dict(zip(interface.ranks, _to_arrays(*map(values.get, interface.ranks)), strict=True))
            self.parameter_names = tuple(parameters)
            self.dimensions = tuple((name, value) for name, value in constants.items() if name not in self.arrays)
            super().__init__(
                interface.get_batch_shape(self.arrays), self._call_function("describe_event", constraints)[0]
            )

        def _call_function(self, name: str, *args: Any, **options: Any) -> Any:
            parameters = (self.arrays[name] for name in self.parameter_names)
            return interface.call(name, self.arrays | dict(self.dimensions), *args, *parameters, **options)

        support = property(lambda self: self._call_function("describe_event", constraints)[1])
        mean = property(lambda self: self._call_function("mean"))
        variance = property(lambda self: self._call_function("variance"))

        def entropy(self) -> Array:
            return self._call_function("entropy")

        def log_prob(self, value: Array, intermediates: Any = None) -> Array:
            return self._call_function("logpdf", value)

        def cdf(self, value: Array) -> Array:
            return self._call_function("cdf", value)

        def icdf(self, q: Array) -> Array:
            return self._call_function("ppf", q)

        def sample(self, key: Any, sample_shape: Any = ()) -> Array:
            return self._call_function("sample", size=(*sample_shape, *self.batch_shape), rng=key)

    for name in interface.ranks:
        if not hasattr(FamilyDistribution, name):
            setattr(FamilyDistribution, name, property(functools.partial(lambda name, self: self.arrays[name], name)))
    return FamilyDistribution
