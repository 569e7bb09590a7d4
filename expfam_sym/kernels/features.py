"""What the runtime is prepared for. The linker decides each for a standalone module, and omits the unused code."""

# Some formula calls a kernel, and not only functions that NumPy and mpmath both have.
_HAS_KERNELS = True

# Some formula has an exponential, whose value can have more digits than mpmath can hold or resolve beside 1.
_HAS_EXPONENTIALS = True

# Some formula has a function other than logarithms and exponentials, which is slow in long double and in mpmath.
_HAS_SPECIAL_FUNCTIONS = True

# The kernels have their tables and other ways to save time, which a minimal module omits.
_HAS_FAST_KERNELS = True

# Some function takes a known constant, as a keyword.
_HAS_CONSTANTS = True
