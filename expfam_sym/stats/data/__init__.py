"""Input of fits and regressions: arrays, data frames, files and formulas."""
