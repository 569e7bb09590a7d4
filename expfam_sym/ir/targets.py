"""How each back end spells the calls and constants of a graph. The operators are Python's in all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Target:
    """In each template `{xp}` is the namespace, `{name}` the function or constant, and `{args}` all the operands.

    `spellings` has templates by name, for a primitive, a kernel or a constant. They may use `{0}`, `{1}` and so on.
    """

    spellings: Mapping[str, str] = field(default_factory=dict)
    primitive: str = "{xp}.{name}({args})"
    constant: str = "{xp}.{name}"
    namespace: str = "xp"
    is_namespace_passed: bool = True  # whether it is a function's first argument
    namespace_factory: str = ""  # otherwise the function that makes it from the inputs, unless it is a global


_SHARED_SPELLINGS = {
    "abs": "abs({args})",
    "transpose": "{0}.swapaxes(-1, -2)",
    "diagonal": "{0}.diagonal(0, -2, -1)",
    "product": "{0}.prod(-1)",
    "matrix_sum": "{0}.sum((-2, -1))",
    "vector_all": "{0}.all(-1)",
    "matrix_all": "{0}.all((-2, -1))",
    "to_index": "np.asarray({args}, int)",
    "is_within": "_is_within({args})",
    "is_integer_within": "_is_integer_within({args})",
    "propagate_error": "_propagate_error({xp}, {args})",
    "reject_nan": "_reject_nan({xp}, {args})",
    "integrate_divergence": "_integrate_divergence({xp}, {args})",
    "locate_boundary": "_locate_boundary({xp}, {args})",
}

NUMPY = Target(
    _SHARED_SPELLINGS
    | {
        "not": "np.logical_not({args})",
        "range": "np.arange({args})",
        "zeros": "np.zeros({args})",
        "is_positive_definite": "_is_spd({args})",
        "has_unit_sum": "_on_simplex({args})",
        "has_unit_norm": "_on_sphere({args})",
        "find_root": "_find_root({xp}, {args})",
        "log_sum": "_compute_log_sum({xp}, {args})",
    }
)
NUMPY_MASK = Target({**NUMPY.spellings, "inf": "np.inf", "pi": "np.pi"}, namespace="_DOUBLE", is_namespace_passed=False)

# JAX and PyTorch. These functions take NumPy's arrays too, since the host computes some results.
TRACED = Target(
    _SHARED_SPELLINGS
    | {
        "is_within": "_is_traced_within({args})",
        "is_integer_within": "_is_traced_integer_within({args})",
        "not": "_negate_mask({xp}, {args})",
        "range": "_make_range({xp}, {args})",
        "zeros": "_make_zeros({xp}, {args})",
        "is_positive_definite": "_is_positive_definite({xp}, {args})",
        "has_unit_sum": "_has_unit_sum({xp}, {args})",
        "has_unit_norm": "_has_unit_norm({xp}, {args})",
        "find_root": "_find_monotone_root({xp}, {args})",
        "log_sum": "_sum_log_series({xp}, {args})",
    }
)
TRACED_MASK = replace(
    TRACED,
    spellings={**TRACED.spellings, "inf": "np.inf", "pi": "np.pi"},
    is_namespace_passed=False,
    namespace_factory="_get_backend",
)
