"""A Functional or Sequential config as calls of layers, each after the calls that feed it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common.order import in_order
from modelviz.graphlib.frontends.keras.read.json_values import (
    Link,
    as_map,
    damaged,
    decode,
    leaves,
    links_in,
    template,
)
from modelviz.graphlib.shapes.tensor import Tensor

SUBCLASSED = (
    "{} is a subclassed model: its call method is Python code, so there is no graph of layers to read",
    "build a Functional model from it: x = keras.Input(shape), then keras.Model(x, model.call(x))",
)

CONNECTIONS = 200_000
"""The limit on tensors that go into layers, with a nested model counted for each of its calls."""

CallId: TypeAlias = tuple[str, int]


class Entry(NamedTuple):
    """One layer. `saved` is all that the file says of it."""

    name: str
    kind: str
    config: dict[str, Any]
    saved: dict[str, Any]
    inner: Graph | None = None
    """The model that it is, or that it applies to each time step."""

    @property
    def saved_shape(self) -> object:
        """For an input layer."""
        return self.config.get("batch_shape") or self.config.get("batch_input_shape")

    @property
    def trainable(self) -> bool:
        return self.config.get("trainable") is not False

    @property
    def declared(self) -> Tensor:
        return template(self.saved_shape, self.config.get("dtype") or "float32")


class Call(NamedTuple):
    entry: Entry
    number: int
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}

    @property
    def links(self) -> list[Link]:
        return links_in([*self.args, *self.kwargs.values()])


class Graph(NamedTuple):
    name: str
    kind: str
    trainable: bool
    entries: Sequence[Entry]
    """In the order of the file."""
    calls: Sequence[Call]
    inputs: Sequence[Link]
    outputs: Sequence[Link]
    output_names: Sequence[str]
    """The keys, where the outputs are a map."""
    keyed_inputs: bool
    numbers: Mapping[str, int]
    """How often each layer is called."""
    first_call: Mapping[str, int]
    """What links call a nested model's first call: some versions count from 1."""
    size: int
    """The number of connections, nested models included."""

    def target(self, link: Link) -> CallId:
        return link.layer, link.call - self.first_call.get(link.layer, 0)


def read_model(saved: object) -> Graph:
    kind = as_map(saved).get("class_name")
    if not isinstance(kind, str) or not isinstance(as_map(saved).get("config"), dict | list):
        raise damaged("this is not a Keras model: its config has no class_name and config")
    graph = _graph(as_map(saved), 0)
    if graph:
        _restore_sharing(graph)
        return graph
    if kind in ("Functional", "Sequential", "Model"):
        raise damaged(f"the config of this {kind} model lacks its layers, inputs or outputs")
    if str(as_map(saved).get("module")).startswith("keras.layers"):
        raise damaged(f"this is one {kind} layer, not a model", "put it in a keras.Sequential with an Input")
    raise damaged(SUBCLASSED[0].format(kind[:60]), SUBCLASSED[1])


def _saved_layers(graph: Graph) -> Iterator[dict[str, Any]]:
    """Every layer in the order of the file, with those in nested models and those that are activations."""
    for entry in graph.entries:
        yield from (entry.saved, as_map(entry.config.get("activation")))
        yield from _saved_layers(entry.inner) if entry.inner else ()


def _restore_sharing(graph: Graph) -> None:
    """Mark the first use of each shared layer.

    Keras marks a layer when it meets it again. By then it may have copied the config of the first use, which so stays
    without its mark. That use is the earlier layer with the same name and options.
    """
    unmarked: dict[Hashable, list[dict[str, Any]]] = {}
    seen = set()
    for saved in _saved_layers(graph):
        options = [
            pair for pair in as_map(saved.get("config")).items() if isinstance(pair[1], str | int | float)
        ]
        alike = unmarked.setdefault((str(saved.get("class_name")), *options), [])
        if not isinstance(mark := saved.get("shared_object_id"), int):
            alike.append(saved)
        elif mark not in seen:
            seen.add(mark)
            if alike:
                alike.pop(0)["shared_object_id"] = mark


def read_entry(saved: object, depth: int = 0) -> Entry:
    saved = as_map(saved)
    kind, config = saved.get("class_name"), as_map(saved.get("config"))
    if not isinstance(kind, str):
        raise damaged("a layer in the config has no class_name")
    name = saved.get("name", config.get("name"))
    inner = _graph(as_map(config.get("layer")) if kind == "TimeDistributed" else saved, depth + 1)
    return Entry(name if isinstance(name, str) and name else kind.lower(), kind, config, saved, inner)


def _graph(saved: dict[str, Any], depth: int) -> Graph | None:
    """None for what is not a model made of layers."""
    kind, config = str(saved.get("class_name")), saved.get("config")
    config = {"layers": config} if isinstance(config, list) else as_map(config)  # a list before Keras 2.2.3
    functional = "input_layers" in config and "output_layers" in config
    if not isinstance(config.get("layers"), list) or not (functional or kind == "Sequential"):
        return None
    if depth > limits.NESTING:
        raise damaged(f"models are nested more than {limits.NESTING} deep, the limit", code="limit")
    entries = [read_entry(layer, depth) for layer in config["layers"]]
    if functional:
        calls = _functional_calls(entries)
        inputs = links_in(decode(config["input_layers"], bare_links=True))
        outputs, names = _outputs(config["output_layers"], entries)
    else:
        calls = _chained_calls([_first_input(entries, config, saved), *entries])
        inputs, outputs = ([Link(call.entry.name, call.number, 0)] for call in (calls[0], calls[-1]))
        last, names = calls[-1].entry.inner, []
        outputs = [outputs[0]._replace(output=index) for index in range(len(last.outputs) if last else 1)]
    size = sum(map(_connections, calls))
    if size > CONNECTIONS:
        raise damaged(f"the model has more than {CONNECTIONS:,} connections, the limit", code="limit")
    name, trainable = config.get("name"), config.get("trainable") is not False
    graph = Graph(
        name if isinstance(name, str) else "",
        kind,
        trainable,
        entries,
        calls,
        inputs,
        outputs,
        output_names=names,
        keyed_inputs=isinstance(config.get("input_layers"), dict),
        numbers={call.entry.name: call.number + 1 for call in calls},
        first_call=_first_calls(calls, outputs),
        size=size,
    )
    return graph._replace(calls=_in_order(graph))


def _connections(call: Call) -> int:
    entry = call.entry
    held = _listed(entry.config.get("layers") or entry.config.get("cells"))  # by a Pipeline or a stacked cell
    return max(len(call.links), 1) + (entry.inner.size if entry.inner else len(held))


def _functional_calls(entries: Sequence[Entry]) -> list[Call]:
    calls, names = [], set()
    for entry in entries:
        if entry.name in names:
            raise damaged(f"two layers are named {quote(entry.name)}", "give each layer a name of its own")
        names.add(entry.name)
        nodes = entry.saved.get("inbound_nodes")
        if entry.kind == "InputLayer":
            calls.append(Call(entry, 0))
        elif isinstance(nodes, list):
            calls += [Call(entry, number, *_arguments(node)) for number, node in enumerate(nodes)]
    return calls


def _arguments(node: object) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and "args" in node:
        args = decode(node["args"])
        return args if type(args) is list else [args], as_map(decode(node.get("kwargs")))
    first = node  # Keras 2 has only the first argument here, and repeats the keywords in each of its tensors
    while isinstance(first, list | dict) and first:
        if isinstance(first, list) and isinstance(first[0], str):
            return [decode(node, True)], as_map(decode(first[3], True)) if len(first) > 3 else {}
        first = first[0] if isinstance(first, list) else next(iter(first.values()))
    return [], {}


def _outputs(saved: object, entries: Sequence[Entry]) -> tuple[list[Link], list[str]]:
    """Keras 3 counts a nested Functional's calls from 1 here, and from 0 everywhere else."""
    structure = decode(saved, bare_links=True)
    from_one = {
        entry.name
        for entry in entries
        if entry.inner
        and entry.kind not in ("Sequential", "TimeDistributed")
        and any("args" in as_map(node) for node in _listed(entry.saved.get("inbound_nodes")))
    }
    outputs = [
        each._replace(call=max(each.call - (each.layer in from_one), 0)) for each in links_in(structure)
    ]
    keyed = isinstance(structure, dict) and len(structure) == len(outputs) == len(list(leaves(structure)))
    return outputs, sorted(structure) if keyed else []


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _first_input(entries: list[Entry], config: dict[str, Any], saved: dict[str, Any]) -> Entry:
    """A Sequential's input layer, taken off `entries`, or else made from whatever tells its shape."""
    if entries and entries[0].kind == "InputLayer":
        return entries.pop(0)
    first = entries[0].config if entries else {}
    shape = (
        first.get("batch_input_shape")
        or config.get("build_input_shape")
        or as_map(saved.get("build_config")).get("input_shape")
    )
    dtype = first.get("dtype") if "batch_input_shape" in first else None
    name = f"{entries[0].name}_input" if entries else "input"
    return Entry(name, "InputLayer", {"batch_shape": shape, "dtype": dtype if shape else "?"}, {})


def _chained_calls(entries: Sequence[Entry]) -> list[Call]:
    calls: list[Call] = []
    counts: dict[str, int] = {}
    for entry in entries:
        if entry.name in counts and "name" not in entry.config:
            entry = entry._replace(name=f"{entry.name}_{len(calls)}")
        number = counts[entry.name] = counts.get(entry.name, -1) + 1
        args = []
        if calls:
            before = calls[-1]
            count = len(before.entry.inner.outputs) if before.entry.inner else 1
            args = [[Link(before.entry.name, before.number, index) for index in range(count)]]
        calls.append(Call(entry, number, args))
    return calls


def _first_calls(calls: Sequence[Call], outputs: Sequence[Link]) -> dict[str, int]:
    """A saved call is always used, so the highest number in a link is that of the last call."""
    last = {call.entry.name: call.number for call in calls if call.entry.inner}
    links = [*outputs, *(each for call in calls for each in call.links)] if last else []
    return {each.layer: 1 for each in links if each.call - 1 == last.get(each.layer)}


def _in_order(graph: Graph) -> list[Call]:
    """The inputs, then what each output needs, so that a branch stays together. A layer's calls keep their order."""
    positions = {(call.entry.name, call.number): at for at, call in enumerate(graph.calls)}

    def found(ids: Iterable[CallId]) -> list[int]:
        return [positions[id] for id in ids if id in positions]

    needs = [found([(c.entry.name, c.number - 1), *map(graph.target, c.links)]) for c in graph.calls]
    ends = found(map(graph.target, (*graph.inputs, *graph.outputs)))
    return [graph.calls[at] for at in in_order(needs, ends)]
