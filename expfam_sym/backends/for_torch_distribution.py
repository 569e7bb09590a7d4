"""A family as a `torch.distributions.Distribution`."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from expfam_sym.backends.arithmetic import _to_arrays
from expfam_sym.backends.domains import _FamilyInterface
from expfam_sym.kernels.precision import Array


class _TorchDistribution(torch.distributions.Distribution):
    """The parameters are attributes, unless their names are taken, and are always in `parameters`."""

    interface: ClassVar[_FamilyInterface]

    def __init__(self, parameters: Mapping[str, Any], constants: Mapping[str, Any], validate_args: bool | None) -> None:
        values, names = {**parameters, **constants}, self.interface.ranks
        values |= dict(zip(names, _to_arrays(*(values[name] for name in names)), strict=True))
        self.parameters = {name: values[name] for name in parameters}
        self.constants = {name: values[name] for name in constants}
        self.__dict__.update({name: value for name, value in values.items() if not hasattr(type(self), name)})
        event_shape, self._support = self._call_function("describe_event", torch.distributions.constraints)
        super().__init__(torch.Size(self.interface.get_batch_shape(values)), torch.Size(event_shape), validate_args)

    def _call_function(self, name: str, *args: Any, **options: Any) -> Any:
        return self.interface.call(name, self.constants, *args, *self.parameters.values(), **options)

    def _expand_batch(self, value: Array, event_shape: tuple[int, ...] = ()) -> Array:
        return value.expand((*self.batch_shape, *event_shape))

    @property
    def support(self) -> Any:
        return self._support

    @property
    def mean(self) -> Array:
        return self._expand_batch(self._call_function("mean"), self.event_shape)

    @property
    def variance(self) -> Array:
        return self._expand_batch(self._call_function("variance"), self.event_shape)

    def entropy(self) -> Array:
        return self._expand_batch(self._call_function("entropy"))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        expanded = copy.copy(self)
        expanded._batch_shape = torch.broadcast_shapes(self.batch_shape, batch_shape)
        return expanded

    def _call_pointwise(self, name: str, value: Array) -> Array:
        result = self._call_function(name, value)
        return result.expand(torch.broadcast_shapes(result.shape, self.batch_shape))

    def log_prob(self, value: Array) -> Array:
        if self._validate_args:
            self._validate_sample(value)
        return self._call_pointwise("logpdf", value)

    def cdf(self, value: Array) -> Array:
        return self._call_pointwise("cdf", value)

    def icdf(self, value: Array) -> Array:
        return self._call_pointwise("ppf", value)

    def sample(self, sample_shape: Any = ()) -> Array:
        with torch.no_grad():
            return self._call_function("sample", size=(*sample_shape, *self.batch_shape))

    def rsample(self, sample_shape: Any = ()) -> Array:
        if not self.has_rsample:
            raise NotImplementedError("this family has no reparameterized sampler: call sample")
        return self._call_function("sample", size=(*sample_shape, *self.batch_shape))


def _compute_distribution_kl(p: _TorchDistribution, q: _TorchDistribution) -> Array:
    """Return KL(p ‖ q), or nan where the known constants of `p` and `q` differ."""
    divergence = p.interface.call("kl", p.constants, tuple(p.parameters.values()), tuple(q.parameters.values()))
    for name in p.constants.keys() & p.interface.ranks.keys():
        is_equal, rank = p.constants[name] == q.constants[name], p.interface.ranks[name]
        divergence = torch.where(is_equal.flatten(-rank).all(-1) if rank else is_equal, divergence, torch.nan)
    return divergence.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))
