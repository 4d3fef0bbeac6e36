"""How each op that we compile becomes part of a program.

A rule looks at a node. If it can compile that, it returns a function that adds it to a builder.
"""

from collections.abc import Callable
from typing import Any

from .builder import Builder

Build = Callable[[Builder], object]
Rule = Callable[..., Build | None]

#: By op. A rule takes the node, and then the op's arguments.
RULES: dict[Any, Rule] = {}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return add
