"""The formulas of an answer as SymPy expressions, in the claimant's own symbols."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.identify import is_symmetric_statistic
from expfam_sym.derivation.naming import choose_unused_name, get_stem, number_names
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.clauses import parse_conditions
from expfam_sym.parsing.grammar import Parser
from expfam_sym.parsing.identifiers import UndeclaredNameError
from expfam_sym.parsing.lexer import tokenize_text
from expfam_sym.parsing.names import get_name_key
from expfam_sym.parsing.operands import (
    to_value,
)
from expfam_sym.parsing.read import read_expression, read_list
from expfam_sym.parsing.tokens import RELATIONS, has_top_level_sign, make_caret_error, strip_punctuation
from expfam_sym.printing.letters import GREEK
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import (
    Expr,
    Symmetric,
    depends_on,
    is_array,
    make_dimension,
    make_scalar,
    rename_indices,
)
from expfam_sym.symbolic.calculus import make_symbol_like
from expfam_sym.verification.claims.statements import LIST_KINDS, MATRIX_CONDITIONS, Kind, Statement

_LOST_POWER = re.compile(r"(?<![^\W\d])[e𝑒]([α-ω𝛼-𝜔])")  # eη, as a PDF gives the exponential
_DISPERSION_FORM_KINDS = (Kind.DISPERSION, Kind.CUMULANT, Kind.DISPERSION_CARRIER)


@dataclass(frozen=True)
class Claim:
    """A statement with its formulas. `operands` are the x of E[x], the estimated parameters, or a range's symbols."""

    statement: Statement
    kind: Kind
    parts: Blocks
    operands: Blocks = ()

    @property
    def symbols(self) -> set[Expr]:
        return set(sp.Tuple(*self.parts).free_symbols)

    @property
    def is_single_formula(self) -> bool:
        """Whether it is neither a list nor a numbered block."""
        return len(self.parts) == 1 and not self.statement.block_number


@dataclass(frozen=True)
class Symbols:
    """The claimant's symbols: of the canonical form, of the dispersion form, and of a sample."""

    thetas: Blocks
    mus: Blocks
    dispersion_theta: Expr
    response_mean: Expr
    phi: Expr
    sample_size: Expr
    sums: Blocks
    averages: Blocks
    sample_mean: Expr


@dataclass(frozen=True)
class Answer:
    """The claims that were read, and the statements that were not, each with its error."""

    claims: tuple[Claim, ...]
    unreadable: tuple[Statement, ...]
    symbols: Symbols
    uses_dispersion_form: bool

    def get_claim(self, kind: Kind) -> Claim | None:
        """Return the first claim of a kind that defines it: θ = ∇F(μ) or θ of the dispersion form does not."""
        claims = (c for c in self.claims if c.kind is kind and not depends_on(sp.Tuple(*c.parts), self.symbols.mus))
        return next((claim for claim in claims if not self.is_dispersion_theta(claim)), None)

    def is_dispersion_theta(self, claim: Claim) -> bool:
        return self.uses_dispersion_form and claim.kind is Kind.NATURAL and claim.is_single_formula


def format_blocks(parts: Sequence[Expr]) -> str:
    texts = [to_text(rename_indices(part)) for part in parts]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def read_answer(statements: Sequence[Statement], family: Family, declared: Mapping[str, Expr]) -> Answer:
    """Read each statement. `declared` holds the user's own names, which lack θ if the density had no parameters."""
    uses_dispersion_form = any(statement.kind in _DISPERSION_FORM_KINDS for statement in statements)
    # T and θ are read first: their blocks give the shapes of the symbols in which the others are written.
    shapes: dict[Kind, Blocks] = {}
    for statement in reversed(statements):
        if statement.kind in (Kind.STATISTIC, Kind.NATURAL) and not statement.error:
            try:
                shapes[statement.kind] = _read_parts(statement, family.spec.names)
            except InvalidSpec:
                continue
    if uses_dispersion_form and len(shapes.get(Kind.NATURAL, ())) == 1:
        del shapes[Kind.NATURAL]
    symbols = _make_symbols(family, shapes)
    claims, unreadable = [], []
    for statement in statements:
        try:
            if statement.error:
                raise InvalidSpec(statement.error)
            claims.append(_read_claim(statement, family, symbols, declared, uses_dispersion_form))
        except InvalidSpec as error:
            legend = (
                f"\nthe density is that of {format_blocks([*family.spec.variables])}, given "
                f"{format_blocks([*family.spec.parameters])}; the natural parameter is {format_blocks(symbols.thetas)} "
                f"and the mean parameter {format_blocks(symbols.mus)}"
            )
            unreadable.append(replace(statement, error=error.reason + legend * isinstance(error, UndeclaredNameError)))
    return Answer(tuple(claims), tuple(unreadable), symbols, uses_dispersion_form)


def _make_symbols(family: Family, shapes: Mapping[Kind, Blocks]) -> Symbols:
    model = shapes.get(Kind.STATISTIC) or shapes.get(Kind.NATURAL) or family.statistics
    natural = shapes.get(Kind.NATURAL, ())
    # Of two that disagree in length one is false, and the other claims should still be readable.
    model, natural = max(model, natural, key=len), natural if len(natural) >= len(model) else model
    names = family.spec.names

    def make_blocks(letters: str, blocks: Blocks) -> Blocks:
        return tuple(
            (Symmetric if is_symmetric_statistic(e, family.context) else sp.MatrixSymbol)(name, *e.shape)
            if is_array(e)
            else make_scalar(name)
            for name, e in zip(number_names(choose_unused_name(letters, names), len(blocks)), blocks, strict=True)
        )

    return Symbols(
        thetas=make_blocks("theta eta", natural or model),
        mus=make_blocks("mu m", model),
        dispersion_theta=make_scalar(choose_unused_name("theta eta", names)),
        response_mean=make_scalar(choose_unused_name("mu m", names)),
        phi=make_scalar(choose_unused_name("phi varphi", names)),
        sample_size=make_dimension(choose_unused_name("n N n_obs", names)),
        sums=make_blocks("S S_T", model),
        averages=make_blocks("T_bar t_bar", model),
        sample_mean=make_symbol_like(variable := next(iter(family.spec.variables)), f"{variable.name}_bar"),
    )


def _list_aliases(letters: str, symbols: Blocks, declared: Mapping[str, Expr]) -> dict[str, Expr]:
    """Return every usual letter that the user's own names leave free. Beside a vector μ, μ_1 is its first entry."""
    taken = set(map(get_name_key, declared))
    free = [letter for letter in letters.split() if not is_array(declared.get(letter))]
    aliases = {f"{letter}{n}": s for letter in free for n, s in enumerate(symbols, 1) if symbols[1:] or not is_array(s)}
    aliases |= dict.fromkeys(() if symbols[1:] else free, symbols[0])
    return {name: s for name, s in aliases.items() if name not in taken} | {str(s.name): s for s in symbols}


def _read_claim(
    statement: Statement, family: Family, symbols: Symbols, declared: Mapping[str, Expr], uses_dispersion_form: bool
) -> Claim:
    kind, spec = statement.kind, family.spec
    assert kind is not None
    variable, *other_variables = spec.variables
    variable_names = (
        []
        if other_variables
        else [n for n in (variable.name, variable.name.upper(), *"xXyY") if n not in declared or n == variable.name]
    )
    names = dict(spec.names)
    if kind is not Kind.STATISTIC:
        if uses_dispersion_form or kind in (Kind.VARIANCE_FUNCTION, Kind.LINK):
            names |= _list_aliases("theta eta", (symbols.dispersion_theta,), declared)
            names |= _list_aliases("mu m", (symbols.response_mean,), declared) | {symbols.phi.name: symbols.phi}
        names |= _list_aliases("theta eta", symbols.thetas, declared) | _list_aliases("mu m", symbols.mus, declared)
    match kind:
        case Kind.RANGE:
            return _read_range(statement, names, symbols)
        case Kind.PARAMETER:
            return Claim(statement, kind, _read_parts(statement, names), (spec.names[statement.operand],))
        case Kind.EXPECTATION | Kind.VARIANCE:
            # The operand T stands for the statistic, which is not known until the convention is.
            is_statistic = re.fullmatch(r"[Tt](\(.*\))?", statement.operand) and statement.operand not in names
            operand_names = dict.fromkeys(variable_names, variable) | spec.names
            operands = (
                () if is_statistic else (to_value(read_expression(statement.operand or variable.name, operand_names)),)
            )
            return Claim(statement, kind, _read_parts(statement, names), operands)
        case Kind.DISPERSION_CARRIER:
            names = dict.fromkeys(variable_names, variable) | names
        case Kind.ESTIMATE:
            return _read_estimate(statement, family, symbols, names, variable_names)
        case Kind.DIVERGENCE:
            names = _list_member_names(statement, family, names)
    return Claim(statement, kind, _read_parts(statement, names))


def _read_parts(statement: Statement, names: Mapping[str, Expr]) -> Blocks:
    def join_block_index(match: re.Match[str]) -> str:
        """θ[1] is the first block, where there are several."""
        return f"{match[1]}_{match[2]} " if GREEK.get(match[1], match[1]) in stems else match[0]

    stems = {get_stem(name) for name in names if name != get_stem(name)} - set(names)
    for text in statement.texts if "e" not in names else ():
        if lost := _LOST_POWER.search(text):
            raise make_caret_error(text, *lost.span(), f"{lost[0]} is ambiguous: write e^{lost[1]}, or e*{lost[1]}")
    texts = (re.sub(r"([^\W\d]+)\[(\d+)\]", join_block_index, text) for text in statement.texts)
    parts = tuple(to_value(part) for text in texts for part in read_list(text, names))
    allows_array = statement.kind in (Kind.PARAMETER, Kind.EXPECTATION, Kind.VARIANCE)
    if statement.kind not in LIST_KINDS and (len(parts) > 1 or (is_array(parts[0]) and not allows_array)):
        raise InvalidSpec(f"{statement.name} is one number, but its formula gives several")
    return parts


def _read_range(statement: Statement, names: Mapping[str, Expr], symbols: Symbols) -> Claim:
    """Read `θ < 0`, or the right side of `Θ = ℝ × (−∞, 0)` or of `Θ = {θ : θ < 0}`."""
    text = re.sub(r"^\\?\{[^:|]*[:|](.*?)\\?\}$", r"\1", statement.texts[0])
    factors = re.split(r"×|\\times", re.split(r"∈|\\in\b|\bin\b", text)[-1])
    if len(factors) == len(symbols.thetas) > 1:
        text = ", ".join(f"{theta.name} in {factor}" for theta, factor in zip(symbols.thetas, factors, strict=True))
    elif not has_top_level_sign(tokenize_text(text), RELATIONS) and not text.lstrip().startswith(MATRIX_CONDITIONS):
        text = f"{', '.join(theta.name for theta in symbols.thetas)} in {text}"
    tokens = strip_punctuation(tokenize_text(text))
    condition = parse_conditions(Parser(text, tokens, names), tokens)
    # `θ in reals` is read as True, so the subjects come from the text.
    spelled = re.sub(
        r"_\{?(\d+)\}?", r"\1", " ".join(token.text for token in tokens).replace(" _ ", "_").replace("{ ", "{")
    )
    subjects = condition.free_symbols | {names[word] for word in spelled.split() if word in names}
    return Claim(statement, Kind.RANGE, (condition,), tuple(sorted(subjects, key=str)))


def _read_estimate(
    statement: Statement, family: Family, symbols: Symbols, names: Mapping[str, Expr], variable_names: list[str]
) -> Claim:
    """Read an estimate in n, S, the averages, or the sample itself as a vector."""
    operands = read_list(statement.operand, names) if statement.operand else tuple(family.spec.parameters)
    variable = next(iter(family.spec.variables))
    sample_names = {symbols.sample_size.name: symbols.sample_size}
    sample_names |= _list_aliases("S", symbols.sums, names) | _list_aliases("T_bar Tbar", symbols.averages, names)
    sample_names |= {f"{name}{suffix}": symbols.sample_mean for name in variable_names for suffix in ("_bar", "bar")}
    if not is_array(variable):
        sample_names |= dict.fromkeys(variable_names, sp.MatrixSymbol(variable.name, symbols.sample_size, 1))

    def expand_means(text: str) -> str:
        """mean(g) is sum(g)/n, and mean(x) is x̄, which may stand inside a sum."""
        text = re.sub(rf"(?<![\w\\])mean\(\s*({'|'.join(variable_names)})\s*\)", r" \1_bar ", text)
        for match in reversed(list(re.finditer(r"(?<![\w\\])mean(?=\()", text))):
            depths = accumulate((c == "(") - (c == ")") for c in text[match.end() :])
            end = next((index + 1 for index, depth in enumerate(depths, match.end()) if not depth), len(text))
            text = f"{text[: match.start()]}(sum{text[match.end() : end]}/{symbols.sample_size.name}){text[end:]}"
        return text

    def add_index(text: str) -> str:
        """Σx, Σ x_i and sum(x_i) are sums over the sample."""
        if re.search(r"(?<!\\)sum\(", text):
            return re.sub(r"_i\b|_\{i\}|\[i\]|ᵢ", "", text)
        text, count = re.subn(r"(?:Σ|∑|\\sum(?![A-Za-z]))(?![_ᵢ])", r"\\sum_i ", text)
        is_indexed = not count or re.search(r"\w(?<!sum)(_\{?i|ᵢ)", text)
        return (
            text
            if is_indexed
            else re.sub(
                rf"(?<![\w\\{{])({'|'.join(variable_names)})(?![\w}}])|(?<![\w\\{{])({'|'.join(variable_names)})(?=[²}}])",
                r"\1\2_i",
                text,
            )
        )

    parts = _read_parts(
        replace(statement, texts=tuple(add_index(expand_means(text)) for text in statement.texts)),
        {**family.spec.names, **sample_names},
    )
    if len(parts) != len(operands):
        raise InvalidSpec(
            f"give an estimate for each of {format_blocks(operands)}, or name one: mle[{operands[0]}] = ..."
        )
    return Claim(statement, Kind.ESTIMATE, parts, operands)


def _list_member_names(statement: Statement, family: Family, names: Mapping[str, Expr]) -> dict[str, Expr]:
    """Return the names of both members of KL(p ‖ q): a_p and a_q, a1 and a2, a0 and a1, or p and q."""
    text = " ".join(statement.texts)
    first, second = ("0", "1") if re.search(r"[^\W\d]_?\{?0(?![\d.])|₀", text) else ("1", "2")
    members: dict[str, Expr] = {}
    for parameter in family.spec.parameters:
        for suffixes, symbol in ((("_p", first), parameter), (("_q", second), family.other[parameter])):
            members |= {parameter.name + suffix: symbol for suffix in suffixes}
        members |= {"q": family.other[parameter]} if parameter.name == "p" else {}
    # KL(q ‖ p) and KL(a2 ‖ a1) name the second member first.
    is_reversed = re.match(rf"[^|‖,]*(q|{second})\}}?\s*(\\?\||‖|,)", statement.operand)
    exchange = {s: q for p, q in family.other.items() for s, q in ((p, q), (q, p))} if is_reversed else {}
    return {name: exchange.get(symbol, symbol) for name, symbol in (members | family.spec.names).items()}
