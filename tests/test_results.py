"""Whatever is derived can be printed and read back."""

import pytest
import sympy as sp

from expfam_sym import catalog
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.printing.latex import to_latex
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.evaluate import are_close, evaluate

RESULTS = """statistics natural carrier log_partition partition mean mean_classical mean_inverse dual kl entropy loss
natural_space mean_space""".split()


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.list_spec_paths())
def test_results_read_back(name):
    family = derive_family(load_spec(name))
    names = family.spec.names | {s.name: s for s in (*family.thetas, *family.mus, *family.other.values())}
    point = dict.fromkeys(family.mus, 0.5) | family.pair_context.sample_points[0]
    for result in (value for name in RESULTS if (value := getattr(family, name)) is not None):
        for expr in result if isinstance(result, tuple) else (result,):
            for write in (to_text, to_latex):
                parsed = read_expression(write(expr, declared=names), names)
                original, round_trip = evaluate(expr, point), evaluate(sp.S(parsed), point)
                assert original is round_trip or are_close(original, round_trip, 1e-9), write(expr)
