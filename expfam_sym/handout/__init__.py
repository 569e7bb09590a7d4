"""A Family and its steps in; terminal text, LaTeX or HTML out."""
