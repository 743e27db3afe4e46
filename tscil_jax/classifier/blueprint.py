"""A method as JSON: each part's factory and arguments, from which it can be built again.

All options are written out, so a later change of a default leaves a stored model as it was. Only
our own factories are ever called. A part of the user's is described, and they supply it again.
"""

import functools
import json
import logging
from typing import Any

from tscil_jax import features, logits, stages
from tscil_jax.core import digests
from tscil_jax.core.model import Features, Logits
from tscil_jax.core.parts import Part
from tscil_jax.errors import InputError
from tscil_jax.methods import Method
lazy from tscil_jax.methods.fingerprint import code_of

type Blueprint = dict[str, Any]

_FACTORIES = frozendict(
    {
        f"{module.__name__.rpartition('.')[2]}.{name}": getattr(module, name)
        for module in (features, logits, stages)
        for name in module.__all__
        if hasattr(getattr(module, name), "__wrapped__")
    }
)
_NAMES = frozendict({factory: name for name, factory in _FACTORIES.items()})

_log = logging.getLogger(__name__)


def describe(method: Method) -> Blueprint:
    """Returns a method's blueprint."""
    blueprint = {
        "name": method.name,
        "joint": method.joint,
        "features": _describe(method.features),
        "logits": _describe(method.logits),
        "stages": [*map(_describe, method.chain.stages)],
    }
    if own_parts(blueprint):
        blueprint["code"] = code_of(method)
    return json.loads(json.dumps(blueprint))


def own_parts(blueprint: Blueprint, *, for_learning: bool = True) -> list[str]:
    """Returns the names of the parts that are the user's own code."""

    def inside(part: Blueprint) -> list[str]:
        return [part["name"]] if "own" in part else [n for p in part["parts"] for n in inside(p)]

    parts = [blueprint["features"], blueprint["logits"], *blueprint["stages"] * for_learning]
    return [name for part in parts for name in inside(part)]


def build(blueprint: Blueprint) -> Method:
    """Returns the method of a blueprint that has no own parts."""
    chain = stages.chain(*(_shared(json.dumps(stage)) for stage in blueprint["stages"]))
    return Method(blueprint["name"], chain, *build_scoring(blueprint), joint=blueprint["joint"])


def build_scoring(blueprint: Blueprint) -> tuple[Features, Logits]:
    """Returns the two parts that prediction needs."""
    return _shared(json.dumps(blueprint["features"])), _shared(json.dumps(blueprint["logits"]))


def check_same(blueprint: Blueprint, method: Method) -> Blueprint:
    """Refuses a method other than the blueprint's.

    Returns:
        The blueprint, which now also has the digests that this Python takes.
    """
    given = describe(method)
    codes = blueprint.get("code", {}), given.get("code", {})
    verdict = digests.compare(*codes)
    changed = [key for key in ("features", "logits", "stages") if given[key] != blueprint[key]]
    if changed := changed or [f"code of {name}" for name in verdict.changed]:
        raise InputError(
            f"The model was learned by {blueprint['name']}, and the method given differs in its "
            f"{' and '.join(changed)}. Pass the method as it was."
        )
    if verdict.unchecked:
        _log.warning(digests.adoption_notice("The model", verdict.unchecked))
    return blueprint | {"code": digests.merged(*codes)} if any(codes) else blueprint


def _describe(part: Part) -> Blueprint:
    if part.recipe and part.recipe.factory in _NAMES:
        arguments = {k: v for k, v in part.recipe.arguments.items() if v is not part.parts}
        if all(map(_is_plain, arguments.values())):
            return {
                "name": part.name,
                "factory": _NAMES[part.recipe.factory],
                "arguments": arguments,
                "parts": [*map(_describe, part.parts)],
            }
    return {"name": part.name, "own": repr(part)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, int | float | str)


@functools.lru_cache(maxsize=256)
def _shared(text: str) -> Any:
    """Gives equal blueprints one object, by which JAX finds the code that it compiled for it."""
    return _build(json.loads(text))


def _build(part: Blueprint) -> Part:
    if part["factory"] not in _FACTORIES:
        raise InputError(f"The model needs {part['factory']}, which is unknown. Upgrade tscil_jax.")
    arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in part["arguments"].items()}
    return _FACTORIES[part["factory"]](*map(_build, part["parts"]), **arguments).named(part["name"])
