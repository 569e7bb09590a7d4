"""A Family in; the text of a numeric module out."""
