"""The choice of a model from the family and the caller's options."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from expfam_sym import catalog
from expfam_sym.errors import InvalidSpec
from expfam_sym.loader import import_module
from expfam_sym.stats.info import FamilyInfo, get_family_info, get_spec_name
from expfam_sym.stats.regression.glm_model import GlmModel
from expfam_sym.stats.regression.model import Model
from expfam_sym.stats.regression.natural_model import NaturalModel
from expfam_sym.stats.regression.parameter_model import ParameterModel
from expfam_sym.stats.regression.rows import Rows


def select_model(rows: Rows, parameter_names: Sequence[str] | None, link: Any, block: int | str | None) -> Model:
    """Return the model that the caller specified or, for one formula, the conventional one.

    `parameter_names` has the parameter of each design, or is None for one formula that names no parameter.
    """
    info = rows.family.info
    if parameter_names is None and not isinstance(link, Mapping):
        is_canonical = info.classification == "full" and rows.censoring is None
        if block is not None and not is_canonical:
            raise InvalidSpec("block= needs a full exponential family and no censoring: name a parameter instead")
        block_index = None if block is None else _find_block(info, block)
        if is_canonical and info.canonical_link and (block_index is None or info.blocks[block_index].is_response):
            return GlmModel(info, link)
        block_index = _find_conventional_block(info) if block_index is None else block_index
        if is_canonical and block_index is not None:
            return NaturalModel(rows, block_index, link)
    elif block is not None:
        raise InvalidSpec("block= regresses a natural parameter, so it cannot be combined with named parameters")
    names = [_find_conventional_parameter(info, link)] if parameter_names is None else parameter_names
    link_names = link if isinstance(link, Mapping) else {names[0]: link}
    link_names = {_check_parameter(info, name): value for name, value in link_names.items()}
    names = [_check_parameter(info, name) for name in names]
    if len(set(names)) < len(names):
        raise InvalidSpec(f"a parameter has two formulas: {', '.join(names)}")
    return ParameterModel(rows, names, link_names)


def _check_parameter(info: FamilyInfo, name: str) -> str:
    name = name if name in info.parameters else get_spec_name(str(name))
    if name not in info.parameters:
        role = "is a known constant" if name in info.known else "is not a parameter"
        raise InvalidSpec(f"{name} {role} of this family, whose parameters are {', '.join(info.parameters)}")
    return name


def _find_block(info: FamilyInfo, block: int | str) -> int:
    requested = str(block).replace(" ", "").replace("^", "**")
    for index, candidate in enumerate(info.blocks):
        if requested in (candidate.statistic.replace(" ", ""), str(index + 1), f"theta{index + 1}"):
            return index
    listed = "; ".join(f"{index + 1} is {candidate.statistic}" for index, candidate in enumerate(info.blocks))
    raise InvalidSpec(f"there is no block {block!r}: {listed}")


def _find_conventional_block(info: FamilyInfo) -> int | None:
    """Return the block to regress if holding the other natural parameters constant is a model that users mean."""
    if len(info.blocks) == 1 or (info.blocks and not info.has_scalar_parameters):
        return 0
    return next((i for i, block in enumerate(info.blocks) if block.is_response and not block.shares_parameters), None)


def _find_conventional_parameter(info: FamilyInfo, link: Any) -> str:
    """With one formula, a link refers to E[y]. So it can act on a parameter only if that parameter is the mean."""
    name = info.location or (next(iter(info.parameters)) if len(info.parameters) == 1 else None)
    if name and (link is None or isinstance(link, Mapping) or name == info.mean):
        return name
    example = name or next(iter(info.parameters))
    choices = (
        f'Name its parameter, one of {", ".join(info.parameters)}: --formula "{example}: y ~ x" '
        f'({{"{example}": "y ~ x"}} in Python); the others are estimated as constants'
    )
    if alternative := _find_mean_parameterization(info):
        choices += f". To model the mean, use the family {alternative}"
    if info.classification == "full" and len(info.blocks) > 1:
        choices += ". To regress a natural parameter, pass --block (block=)"
    raise InvalidSpec(f"one formula does not determine a model for this family. {choices}")


def _find_mean_parameterization(info: FamilyInfo) -> str | None:
    """Return a catalog family with the same support and statistics, one of whose parameters is the mean."""
    variables = {name: domain.text for name, domain in info.variables.items()}
    statistics = {block.statistic for block in info.blocks}
    for name, path in catalog.list_spec_paths().items():
        spec = tomllib.loads(path.read_text(encoding="utf-8"))
        if (
            name != info.name
            and spec.get("variable") == variables
            and len(spec.get("parameters", ())) == len(statistics)
        ):
            other = get_family_info(import_module(f"expfam_sym.generated.{name}"))
            if other.mean in other.parameters and {block.statistic for block in other.blocks} == statistics:
                return name
    return None
