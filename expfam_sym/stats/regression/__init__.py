"""Regression for any family: a model of each row's likelihood, one solver, and inference."""
