"""A Spec in; a Family with its steps, or a refusal, out."""
