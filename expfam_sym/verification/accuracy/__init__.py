"""Accuracy tests of generated modules, and the floating-point quadrature that gives their reference values."""
