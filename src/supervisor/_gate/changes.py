"""Compares two contracts by their syntax trees, without running either."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any, TypeGuard

from supervisor._common.checks import invalid
from supervisor._common.source import decode_source
from supervisor._store import Contract

_SHARED = ""  # the name for all code outside tests: imports, fixtures, helpers, marks

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef


def _is_test(node: ast.stmt) -> TypeGuard[_Function]:
    if not (isinstance(node, _Function) and node.name.startswith("test")):
        return False
    decorators = (ast.unparse(each).partition("(")[0] for each in node.decorator_list)
    return not any(name.endswith("fixture") for name in decorators)


def _parts(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each test's name and code, by pytest's default naming. Comments and layout are lost."""
    latest = {node.name: node for node in body if isinstance(node, _Definition)}
    for node in body:
        if isinstance(node, _Definition) and latest[node.name] is not node:
            yield _SHARED, ast.dump(node)  # a later one of that name replaces it
        elif _is_test(node):
            yield prefix + node.name, ast.dump(node)
        elif isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or node.bases):
            heading = [*node.decorator_list, *node.bases, *node.keywords]
            yield _SHARED, "".join(map(ast.dump, heading))
            yield from _parts(node.body, f"{prefix}{node.name}::")
        else:
            yield _SHARED, prefix + ast.dump(node)


def _outline(source: bytes) -> tuple[dict[str, str], str]:
    """Each test's code by its name, and all other code."""
    try:
        parts = list(_parts(ast.parse(source, "the contract").body))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        with contextlib.suppress(SyntaxError):
            decode_source(source, "the contract")  # raises the better message, if that is the cause
        raise invalid(f"The contract is not Python: {error}. Nothing was changed.") from None
    shared = "".join(code for name, code in parts if name == _SHARED)
    return {name: code for name, code in parts if name != _SHARED}, shared


def test_names(source: bytes) -> list[str]:
    return list(_outline(source)[0])


def between(
    old: Contract, old_source: bytes | None, new: Contract | None, new_source: bytes
) -> dict[str, Any]:
    """`old_source` is `None` if its file is damaged, which must not prevent replacing it."""
    (before, old_shared), (after, new_shared) = _outline(old_source or b""), _outline(new_source)
    controls = set(new.controls if new else ())
    other = [
        *(f"control added: {c.digest[:12]}::{c.test}" for c in sorted(controls - {*old.controls})),
        *(f"control dropped: {c.digest[:12]}::{c.test}" for c in old.controls if c not in controls),
    ]
    if old_source is None:
        other.append("the stored contract is damaged, so what it tested is not known")
    elif new and old_shared != new_shared:
        other.append("code outside the tests changed, which can change any of them")
    if old.needs_acceptance != bool(new and new.needs_acceptance):
        other.append(f"acceptance is {'no longer' if old.needs_acceptance else 'now'} required")
    if new and old.timeout != new.timeout:
        other.append(f"timeout: {new.timeout:g} s, was {old.timeout:g} s")
    return {
        "added": [name for name in after if name not in before],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "dropped": [name for name in before if name not in after],
        "other": other,
    }
