"""Exact algebra for proofs: no rule here depends on a sampled value.

Expressions become rational functions in generators (symbols, logarithms, exponentials, roots, special functions,
sums and traces). An identity that is found this way holds wherever its denominators are not zero, and by continuity
wherever both sides are continuous. The method is incomplete: a true identity may stay unproved.
"""
