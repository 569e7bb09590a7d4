"""Reductions of a sum or integral to standard ones: the table, the steps of a proof, and the search for one.

Nothing that the search returns is trusted. `verification.reduction` checks each step.
"""
