"""Check anyone's formulas for a family, in their own convention."""
