"""Format expressions and domains as plain text and LaTeX."""
