"""Jinja templates: layout and wording, no mathematics."""
