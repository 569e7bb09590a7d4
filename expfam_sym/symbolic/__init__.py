"""Exact tools that know no statistics."""
