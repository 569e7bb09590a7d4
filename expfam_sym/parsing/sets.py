"""The grammar of domains."""

import sympy as sp

from expfam_sym.parsing import build, limits
from expfam_sym.parsing.base import BaseParser
from expfam_sym.parsing.complex_names import MAX_HERMITIAN_SIZE, Complex, Hermitian
from expfam_sym.parsing.domains import (
    INTEGERS,
    join_mass_points,
    make_interval,
    make_listed_set,
    make_union,
    remove_points,
)
from expfam_sym.parsing.functions import require_dimension
from expfam_sym.parsing.names import format_suggestion
from expfam_sym.parsing.operands import (
    require_scalar,
)
from expfam_sym.parsing.tokens import (
    Token,
    TokenKind,
    find_closing_bracket,
    has_top_level_sign,
    iterate_top_level,
    split_tokens,
    strip_brackets,
)
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Counts,
    Domain,
    Finite,
    Integers,
    Interval,
    Mixed,
    Power,
    Scalars,
    Simplex,
    Spd,
    Sphere,
)

ARRAY_DOMAINS = {"simplex": Simplex, "sphere": Sphere, "spd": Spd, "counts": Counts}
SET_ALIASES = {
    "r": "reals",
    "real": "reals",
    "z": "integers",
    "integer": "integers",
    "n": "naturals",
    "n0": "naturals0",
}
# By the set's name and its script. ℕ and ℤ₊ are omitted, since authors disagree on whether they contain 0.
NAMED_SETS: dict[str, Scalars] = {
    "reals": REALS,
    "positive": POSITIVE,
    "integers": INTEGERS,
    **dict.fromkeys(("reals+", "reals++", "reals>0"), POSITIVE),
    **dict.fromkeys(("reals>=0", "reals0+", "reals+0"), Interval(sp.S.Zero, sp.oo, True)),
    **dict.fromkeys(("reals-", "reals<0"), Interval(-sp.oo, sp.S.Zero)),
    **dict.fromkeys(("naturals0", "integers>=0", "integers0+", "integers+0"), Integers(sp.S.Zero, sp.oo)),
    **dict.fromkeys(("naturals+", "naturals*", "naturals1", "naturals>0", "integers>0"), Integers(sp.S.One, sp.oo)),
}
_UNION_SIGNS = ("∪", "U", "u")
EXAMPLES = "a domain such as reals, (0, oo), {0, 1, ...} or reals^k"


def _parse_item(parser: BaseParser) -> Expr | None:
    return None if parser.accept("...") else parser.parse_sum()


def parse_elements(parser: BaseParser) -> Integers | Finite:
    """Parse the text between the braces of a discrete set."""
    first, elements = parser.peek(), [_parse_item(parser)]
    while parser.accept(",") or parser.is_at("...") or (elements[-1] is None and parser.is_at_factor()):
        elements.append(_parse_item(parser))
    return parser.build_value(first, make_listed_set, elements)


def parse_domain(parser: BaseParser) -> Domain:
    first, operands = parser.peek(), [_parse_power(parser)]
    while parser.peek().text in _UNION_SIGNS:
        parser.advance()
        operands.append(_parse_power(parser))
    has_mass_points = len({operand.discrete for operand in operands}) > 1
    union_domain = (
        operands[0]
        if len(operands) == 1
        else parser.build_value(first, join_mass_points if has_mass_points else make_union, operands)
    )
    if parser.accept("\\setminus"):
        return parser.build_value(first, remove_points, union_domain, parser.parse_list(parser.parse_sum))
    return union_domain


def _parse_power(parser: BaseParser) -> Domain:
    first, base = parser.peek(), _parse_simple_domain(parser)
    if not parser.accept("^", "**"):
        return base
    if not isinstance(base, Scalars | Complex) or isinstance(base, Mixed):
        raise parser.make_error("only a scalar domain without point masses has a power", first)
    if parser.is_at("(", "{"):
        opener, start = parser.advance(), parser.position
        parser.position = [start - 1, *iterate_top_level(parser.tokens, start)][-1]
        sizes = [
            parser.parse_all(parser.parse_sum, operand)
            for operand in split_tokens(parser.tokens[start : parser.position], (",", "×"))
        ]
        parser.expect_closer(opener, ")", "}")
    else:
        sizes = [parser.parse_atom()]
    if len(sizes) > 2:
        raise parser.make_error("an array has one or two sizes", first)
    sizes = sizes[:1] if sizes[1:] == [1] else sizes
    shape = tuple(parser.build_value(first, require_dimension, n) for n in sizes)
    if isinstance(base, Complex) and len(shape) > 1:
        raise parser.make_error("a complex matrix is declared in hpd(k)", first)
    return Complex(shape) if isinstance(base, Complex) else Power(base, shape)


def _parse_simple_domain(parser: BaseParser) -> Domain:
    first = parser.peek()
    if parser.accept("{"):
        if parser.is_at("}"):
            raise parser.make_error("this set is empty", first)
        end = find_closing_bracket(parser.tokens, parser.position - 1)
        is_in_union = any(
            token.text in _UNION_SIGNS for token in (parser.peek(-2), parser.peek(end + 1 - parser.position))
        )
        # A point mass may be at a known constant.
        if is_in_union and not has_top_level_sign(parser.tokens[parser.position :], ("...",)):
            parser.position -= 1
            return Finite(
                tuple(parser.build_value(first, require_scalar, point) for point in parser.parse_list(parser.parse_sum))
            )
        elements = parse_elements(parser)
        parser.expect_closer(first, "}")
        return elements
    if parser.accept("(", "[", "]"):
        with parser.enter_scope():
            if (
                first.text == "("
                and parser.is_at("(", "[")
                and has_top_level_sign(parser.tokens[parser.position + 1 :], (",",))
            ):
                inner_domain = parse_domain(parser)
                parser.expect_closer(first, ")")
                return inner_domain
            lo, _, hi = parser.parse_sum(), parser.expect(",", ";"), parser.parse_sum()
        is_closed = parser.is_at("]")
        parser.expect_closer(first, ")", "]")
        return parser.build_value(first, make_interval, lo, hi, first.text == "[", is_closed)
    if first.kind != TokenKind.WORD:
        raise parser.make_unexpected_error(EXAMPLES)
    name = parser.advance().text.lower()
    if name in ("complex", "complexes"):
        return Complex()
    if name == "hpd":
        sizes = parser.parse_list(parser.parse_sum)
        if len(sizes) != 1 or sizes[0] not in range(1, MAX_HERMITIAN_SIZE + 1):
            raise parser.make_error(f"write hpd(k) with a number from 1 to {MAX_HERMITIAN_SIZE} for k", first)
        return Hermitian(sizes[0])
    return (
        _parse_array_domain(parser, first, name)
        if name in ARRAY_DOMAINS
        else _parse_named_set(parser, first, SET_ALIASES.get(name, name))
    )


def _parse_array_domain(parser: BaseParser, first: Token, name: str) -> Domain:
    if name == "sphere" and parser.accept("^"):  # 𝕊^{k−1} lies in ℝ^k
        arguments = [parser.build_value(first, build.add_terms, [parser.parse_atom(), sp.S.One])]
    else:
        arguments = parser.parse_list(parser.parse_sum) if parser.is_at("(") else []
    if len(arguments) != 1 + (name == "counts"):
        raise parser.make_error(f"write {name}(k, n)" if name == "counts" else f"write {name}(k)", first)
    k, *total = (
        parser.build_value(first, require_dimension, arguments[0]),
        *(parser.build_value(first, require_scalar, n) for n in arguments[1:]),
    )
    if k == 1 and name != "spd":
        raise parser.make_error(f"{name} needs at least 2 entries", first)
    if any(n.is_number and not (n.is_Integer and 0 < n <= limits.MAX_SUPPORT_SIZE) for n in total):
        raise parser.make_error(
            f"the total of counts is a symbol or an integer from 1 to {limits.MAX_SUPPORT_SIZE:,}", first
        )
    array_domain: Domain = ARRAY_DOMAINS[name](k, *total)
    return array_domain


def _parse_named_set(parser: BaseParser, first: Token, name: str) -> Domain:
    """Parse ℝ, ℝ₊, ℝ^k_{>0}, ℕ₀ and similar names."""
    size_tokens: list[Token] = []
    while parser.is_at("_", "^"):
        start = parser.position
        end = start + 2
        if parser.is_at("{", ahead=1):
            end = [start + 1, *iterate_top_level(parser.tokens, start + 2)][-1] + 1
        script = "".join(token.text for token in strip_brackets(parser.tokens[start + 1 : end]))
        if parser.is_at("^") and script not in ("+", "++", "-", "*"):
            if size_tokens or not parser.is_at("_", ahead=end - start):
                break
            size_tokens, script = parser.tokens[start:end], ""
        name, parser.position = name + script, min(end, len(parser.tokens))
    if name in ("naturals", "integers+"):
        raise parser.make_error("whether this set contains 0 is ambiguous: write {0, 1, ...} or {1, 2, ...}", first)
    if name not in NAMED_SETS:
        hint = format_suggestion(first.text, ["reals", "integers", *ARRAY_DOMAINS]) or f"; expected {EXAMPLES}"
        raise parser.make_error(f"unknown domain{hint}", first)
    parser.tokens[parser.position : parser.position] = size_tokens
    return NAMED_SETS[name]
