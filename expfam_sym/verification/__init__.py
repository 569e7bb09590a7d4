"""Checks of a Family, a module or a claim against the user's own density."""
