"""Text, LaTeX, TOML and SymPy objects in; a Spec out."""
