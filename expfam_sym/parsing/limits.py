"""Size limits on input. An input that exceeds one is rejected before any work is done on it."""

from expfam_sym.errors import InvalidSpec

MAX_FORMULA_LENGTH = 100_000  # characters in one formula or domain
MAX_FILE_LENGTH = 1_000_000  # characters
MAX_NESTING = 40  # brackets, exponents and functions inside one another
MAX_CPU_SECONDS = 3  # of CPU time, to build one formula
MAX_CASE_COMBINATIONS = 256  # combinations of branches, where SymPy multiplies cases out: in a sum or an integral
MAX_OPERANDS = 40  # of Min or Max, and matrices in one sum or product
MAX_VARIABLES = 50
MAX_PARAMETERS = 500  # with the known constants
MAX_STATISTICS = 500
MAX_DIMENSION = 1000  # a size given as a number
MAX_SUPPORT_SIZE = 100_000  # points of a finite support
MAX_MASS_POINTS = 20  # beside an interval
MAX_DIGITS = 4000  # of an exact number; Python prints at most 4300
MAX_EXPONENT = 100_000
MAX_ARGUMENT = 1000  # a number in a special function that SymPy evaluates exactly, such as n!
MAX_ORDER = 40  # the order of a function that SymPy unrolls, such as lowergamma(n, x)


def check_limit(count: int, limit: int, item_name: str) -> None:
    """Raise `InvalidSpec` if `count` exceeds `limit`."""
    if count > limit:
        raise InvalidSpec(f"too many {item_name}: the limit is {limit:,}")
