"""Linear algebra in every arithmetic, the masks of array domains, and what lets kernels be copied."""

import ast
import collections
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from expfam_sym import kernels
from expfam_sym.kernels.linalg import _is_spd, _on_simplex, _on_sphere
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, _get_mpmath

tiers = pytest.mark.parametrize("xp", [_DOUBLE, _EXTENDED, _get_mpmath(128)], ids=["double", "extended", "exact"])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def to_floats(x):
    return np.asarray(x, float)


@tiers
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(("left", "right"), [((), ()), ((), (2, 20)), ((4,), ()), ((2, 1), (3,)), ((), (0,))])
def test_against_numpy(xp, k, left, right):
    rng = np.random.default_rng(0)
    g, b = rng.normal(size=(*left, k, k)), rng.normal(size=(*right, k, 2))
    a, v = g @ g.swapaxes(-1, -2) + np.eye(k), b[..., 0]
    root = np.linalg.cholesky(a)
    lower, matrix, vector = xp.cholesky(xp.number(a)), xp.number(b), xp.number(v)
    pairs = [
        (lower, root),
        (xp.solve_lower(lower, matrix), np.linalg.inv(root) @ b),
        (xp.cho_solve(lower, matrix), np.linalg.inv(a) @ b),
        (xp.solve_lower_vector(lower, vector), (np.linalg.inv(root) @ b)[..., 0]),
        (xp.cho_solve_vector(lower, vector), (np.linalg.inv(a) @ b)[..., 0]),
        (xp.cho_inverse(lower), np.linalg.inv(a)),
        (xp.cho_logdet(lower), np.linalg.slogdet(a)[1]),
        (xp.inverse(xp.number(g)), np.linalg.inv(g)),
        (xp.log_abs_det(xp.number(g)), np.linalg.slogdet(g)[1]),
        (xp.matvec(xp.number(g), vector), (g @ b)[..., 0]),
        (xp.dot(xp.number(g[..., 0]), vector), (g[..., 0] * v).sum(-1)),
        (xp.total(vector), v.sum(-1)),
    ]
    for value, expected in pairs:
        assert_allclose(to_floats(value), expected, rtol=1e-11, strict=True)


@tiers
def test_the_working_precision_is_kept(xp):
    a = xp.number(np.array([[4.0, 1, 2], [1, 3, 0], [2, 0, 7]]))
    for inverse in (xp.inverse(a), xp.cho_inverse(xp.cholesky(a))):
        assert abs(inverse @ a - xp.eye(3)).max() < 4 * xp.eps


@tiers
def test_invalid_matrix_gives_nan_for_its_element_only(xp):
    a = xp.number(np.array([[[4.0, 0], [0, 1]], [[1, 1], [1, 1]], [[0, 2], [2, 0]], [[np.nan, 0], [0, 1]]]))
    assert_allclose(to_floats(xp.cho_logdet(xp.cholesky(a))), [np.log(4), np.nan, np.nan, np.nan])
    assert_allclose(to_floats(xp.inverse(a)).sum((1, 2)), [1.25, np.nan, 1, np.nan])
    assert_allclose(to_floats(xp.log_abs_det(a)), [np.log(4), -np.inf, np.log(4), np.nan])


def test_masks_allow_for_rounding_and_no_more():
    rng = np.random.default_rng(0)
    g = rng.normal(size=(50, 30)).astype(np.float32)
    assert _on_simplex(to_floats(g**2 / (g**2).sum(1, keepdims=True))).all()
    assert _on_sphere(to_floats(g / np.linalg.norm(g, axis=1, keepdims=True))).all()
    assert _is_spd(to_floats(np.linalg.inv(g.T @ g)) * 1e-200)
    assert _on_simplex(np.array([[0, 1], [-0.1, 1.1], [0.5, 0.5001], [np.nan, 1]])).tolist() == [1, 0, 0, 0]
    assert not _on_sphere(np.array([0.6, 0.8001]))
    assert not _is_spd(np.array([[[2, 1], [0.99, 2]], [[1, 1], [1, 1]], [[np.inf, 0], [0, 1]]])).any()


def test_kernels_are_uniquely_named_definitions():
    names = collections.Counter()
    for path in Path(kernels.__file__).parent.glob("[a-z]*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body[1:]:
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                    names[name] += 1
                case ast.Assign(targets=[ast.Name(id=name)]):
                    names[name] += 1
                case _:
                    assert isinstance(node, ast.Import | ast.ImportFrom), f"{path.name}:{node.lineno}"
    assert [name for name, count in names.items() if count > 1] == []
    assert {name for name in names if not name.startswith("_")} <= {"Array", "Accumulator"}


def test_batch_of_small_matrices():
    factors = np.random.default_rng(0).standard_normal((300, 3, 5))
    a = factors @ factors.swapaxes(-1, -2)
    a[0, 1, 1] = -1
    with np.errstate(all="ignore"):
        inverse = _DOUBLE.cho_inverse(_DOUBLE.cholesky(a))
    assert np.isnan(inverse[0]).all()
    np.testing.assert_allclose(_DOUBLE.matvec(inverse, a[..., 0])[1:], np.tile([1, 0, 0], (299, 1)), atol=1e-12)
