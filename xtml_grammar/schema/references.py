"""Resolves references within one document, with `referencing`. Nothing is ever fetched."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

from referencing import Registry, exceptions, jsonschema

from xtml_grammar.jsontext import pointer_to

_SPECIFICATIONS = {
    4: jsonschema.DRAFT4,
    6: jsonschema.DRAFT6,
    7: jsonschema.DRAFT7,
    2019: jsonschema.DRAFT201909,
    2020: jsonschema.DRAFT202012,
}
_ANCHORS = ("$anchor", "$dynamicAnchor")
_NOWHERE = (exceptions.PointerToNowhere, exceptions.NoSuchAnchor, exceptions.InvalidAnchor)
# What `referencing` raises on schemas whose keywords have the wrong type.
_MALFORMED = (AttributeError, TypeError, ValueError, LookupError)


class RemoteReference(Exception):
    pass


class Target(NamedTuple):
    contents: Any
    scope: Any
    pointer: str


class References:
    """A *scope* is a resolver of `referencing`, or None for the one at the document's root.

    Nearly every reference is a plain pointer from the root. Those are followed directly, and the
    library's registry, which reads the whole document, is built only for the others.
    """

    def __init__(self, root: Any, data: bytes, draft: int) -> None:
        """`data` is the JSON text of `root`."""
        self._source, self._data = root, data
        self._specification = _SPECIFICATIONS[draft]
        self._is_dynamic = b'"$dynamicAnchor"' in data or b'"$recursiveAnchor"' in data
        self._id_keyword = "id" if draft == 4 else "$id"

    @cached_property
    def _root(self) -> Any:
        resource = self._specification.create_resource(self._source)
        registry: Registry[Any] = Registry().with_resource("", resource)
        if any(f'"{name}"'.encode() in self._data for name in (self._id_keyword, *_ANCHORS)):
            with contextlib.suppress(*_MALFORMED):  # without the crawl, pointers still resolve
                registry = registry.crawl()
        with contextlib.suppress(*_MALFORMED):
            return registry.resolver().in_subresource(resource)
        return registry.resolver()

    @cached_property
    def _pointers(self) -> dict[int, str]:
        return _pointers(self._source)

    def _sets_base(self, schema: Any) -> bool:
        base = schema.get(self._id_keyword) if type(schema) is dict else None
        return type(base) is str and not base.startswith("#")

    def enter(self, scope: Any, schema: Any) -> Any:
        """The scope inside a subschema, whose `$id` may set a new base."""
        if self._id_keyword in schema and self._sets_base(schema):
            with contextlib.suppress(*_MALFORMED):
                resource = self._specification.create_resource(schema)
                return (scope or self._root).in_subresource(resource)
        return scope

    def identity(self, scope: Any, schema: Any) -> Hashable:
        """A subschema with dynamic references differs by the resources entered on the way to it."""
        if not self._is_dynamic:
            return id(schema)
        entered = [uri for uri, _ in (scope or self._root).dynamic_scope()]
        return id(schema), *dict.fromkeys(reversed(entered))

    def resolve(self, scope: Any, keyword: str, reference: str) -> Target | None:
        """None where the reference leads nowhere."""
        is_plain = scope is None and not self._is_dynamic and keyword == "$ref"
        if is_plain and (target := self._follow(reference)):
            return target
        # Pasting a schema with an `$id` into another leaves pointers that mean the outer root.
        for base in (scope or self._root, self._root):
            try:
                if keyword == "$recursiveRef":
                    found = jsonschema.lookup_recursive_ref(base)
                else:
                    found = base.lookup(reference)
            except (*_NOWHERE, *_MALFORMED):
                continue
            except exceptions.Unresolvable:
                if reference.startswith("#"):
                    continue
                raise RemoteReference from None
            if isinstance(found.contents, dict | bool):
                pointer = self._pointers.get(id(found.contents), "")
                return Target(found.contents, found.resolver, pointer)
        return None

    def _follow(self, reference: str) -> Target | None:
        """None unless it is a pointer through objects, with no escapes and no new base."""
        start, *steps = reference.split("/")
        if start != "#" or "%" in reference or "~" in reference:
            return None
        found = self._source
        for step in steps:
            found = found.get(step)
            if type(found) is not dict or self._sets_base(found):
                return None
        return Target(found, None, reference[1:])


def _pointers(root: Any) -> dict[int, str]:
    pointers = {id(root): ""}
    containers = [root]
    for container in containers:
        items = container.items() if isinstance(container, dict) else enumerate(container)
        for key, value in items:
            if isinstance(value, dict | list):
                pointers[id(value)] = pointer_to(pointers[id(container)], key)
                containers.append(value)
    return pointers
