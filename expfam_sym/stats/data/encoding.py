"""Encoding of typed frames as design matrices, with one state for all partitions and for new rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array
from expfam_sym.stats.data.formula import CONTEXT, Terms, translate_formula_errors
from expfam_sym.stats.data.table import Table, concatenate_partitions

# A design with a term of more indicator columns than this is sparse: each row stores only the code of its level.
MAX_DENSE_LEVELS = 32
# The information matrix is dense, and takes 8 bytes for each pair of coefficients.
MAX_COLUMN_COUNT = 20_000


@dataclass(frozen=True)
class Encoder:
    text: str
    model_spec: Any
    input_names: list[str]

    @property
    def column_names(self) -> list[str]:
        return list(self.model_spec.column_names)

    def encode(self, frame: pd.DataFrame) -> Array:
        """Return the design matrix of a converted frame: a float64 array, or a CSR array."""
        from scipy import sparse

        with translate_formula_errors(self.text):
            matrix = self.model_spec.get_model_matrix(frame[self.input_names], context=CONTEXT).__wrapped__
        return sparse.csr_array(matrix, dtype=float) if sparse.issparse(matrix) else np.asarray(matrix, float)


def create_encoder(text: str, terms: Terms, table: Table, first_frame: pd.DataFrame) -> Encoder:
    """Fix the columns of a design. `first_frame` is the first nonempty partition, converted.

    The columns of a stateful factor such as `center(x)` are loaded whole, so that its state is that of all rows.
    """
    import formulaic

    for expression, names in terms.boolean_sums.items():
        if all(first_frame[name].dtype == bool for name in names):
            raise InvalidSpec(f"{expression} adds booleans, which gives their logical or. To count, multiply each by 1")
    level_counts = [
        math.prod(len(levels) for name, levels in table.schema.levels.items() if _uses_factor(term, name))
        for term in terms.formula
    ]
    if sum(level_counts) > MAX_COLUMN_COUNT:
        raise InvalidSpec(f"the formula {text!r} has {sum(level_counts)} columns; the limit is {MAX_COLUMN_COUNT}")
    output = "sparse" if max(level_counts, default=0) > MAX_DENSE_LEVELS else "numpy"
    options = {"output": output, "na_action": "ignore"}
    with translate_formula_errors(text):
        if terms.stateful_factors and len(table.partitions) > 1:
            names = list({name: None for names in terms.stateful_factors.values() for name in names})
            frame = table.schema.convert(concatenate_partitions(table.partitions, names))
            factors = formulaic.Formula([f"{{{expression}}}" for expression in terms.stateful_factors])
            state = formulaic.ModelSpec(factors, **options).get_model_matrix(frame, context=CONTEXT).model_spec
            options |= {"transform_state": state.transform_state, "encoder_state": state.encoder_state}
        # Levels come from the categorical types, so without a state to estimate one row fixes the columns.
        frame = first_frame if terms.stateful_factors or terms.python_fragment else first_frame[:1]
        matrix = formulaic.ModelSpec(terms.formula, **options).get_model_matrix(frame, context=CONTEXT)
    return Encoder(text, matrix.model_spec, list(terms.roles))


def _uses_factor(term: Any, name: str) -> bool:
    spellings = tuple(f"C({quote}{name}{quote}{end}" for quote in ("", "`") for end in ",)")
    return any(factor.expr == name or factor.expr.startswith(spellings) for factor in term.factors)
