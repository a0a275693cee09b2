"""Resolves references within one document, with `referencing`. Nothing is ever fetched."""

from __future__ import annotations

import contextlib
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
    resolver: Any
    pointer: str


class References:
    def __init__(self, root: Any, data: bytes, draft: int) -> None:
        """`data` is the JSON text of `root`."""
        self._specification = _SPECIFICATIONS[draft]
        self._is_dynamic = b'"$dynamicAnchor"' in data or b'"$recursiveAnchor"' in data
        self._pointers = _pointers(root)
        self._id_keyword = "id" if draft == 4 else "$id"
        resource = self._specification.create_resource(root)
        registry: Registry[Any] = Registry().with_resource("", resource)
        if any(f'"{name}"'.encode() in data for name in (self._id_keyword, *_ANCHORS)):
            with contextlib.suppress(*_MALFORMED):  # pointers still resolve
                registry = registry.crawl()
        self.root = self.enter(registry.resolver(), root)

    def enter(self, resolver: Any, schema: Any) -> Any:
        """The resolver inside a subschema, whose `$id` may set a new base."""
        if isinstance(schema, dict) and self._id_keyword in schema:
            with contextlib.suppress(*_MALFORMED):
                return resolver.in_subresource(self._specification.create_resource(schema))
        return resolver

    def scope(self, resolver: Any) -> tuple[str, ...]:
        """What a dynamic reference depends on: the resources entered so far, outermost first."""
        if not self._is_dynamic:
            return ()
        return tuple(dict.fromkeys(reversed([uri for uri, _ in resolver.dynamic_scope()])))

    def resolve(self, resolver: Any, keyword: str, reference: str) -> Target | None:
        """None where the reference leads nowhere."""
        # Pasting a schema with an `$id` into another leaves pointers that mean the outer root.
        for base in (resolver, self.root):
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
