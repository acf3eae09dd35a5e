"""Works out a model's or a block's vars, which may be written in terms of each other."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import BadValue, Malformed
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.native.file.yaml_tree import Map
from modelviz.graphlib.ir.options.var_scope import Scope, words_in


def open_scope(
    outer: Scope, written: Map, given: Mapping[str, object], given_at: Mapping[str, Location]
) -> Scope:
    """`outer`, with the vars in `written`. Those in `given` are already worked out, and win."""
    values = dict(given)
    places = {**outer.places, **given_at}
    scope = Scope(ChainMap(values, dict(outer.values)), outer.axis_names, places)
    for root in written:
        path = {} if root in values else {root: words_in(written[root])}
        while path:
            name = next(reversed(path))
            needed = next((w for w in path[name] if w in written and w not in values and w != name), None)
            if needed in path:
                message = f"the var {quote(needed)} is defined in terms of itself, through {quote(name)}"
                raise Malformed("cycle", message, written.near(name))
            if needed is not None:
                path[needed] = words_in(written[needed])
                continue
            del path[name]
            places[name] = scope.place_of(written[name]) or written.near(name)
            try:
                values[name] = scope.work_out(written[name])
            except BadValue as bad:
                raise Malformed(
                    bad.code or "bad-option", f"{name}: {bad.message}", written.near(name), bad.help
                ) from None
    return Scope({**outer.values, **values}, outer.axis_names, places)
