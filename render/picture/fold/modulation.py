"""Draws a scale and a shift that come from one place as one box."""

from __future__ import annotations

from modelviz.render.picture.view import Box, Link, View


def with_modulations_merged(view: View) -> View:
    """In a figure, a product and then a sum with two values from one box are one step. So is a norm before them."""
    boxes = {box.id: box for box in view.boxes}
    into: dict[str, list[Link]] = {id: [] for id in boxes}
    takers: dict[str, list[str]] = {id: [] for id in boxes}
    for link in view.links:
        into[link.target].append(link)
        takers[link.source].append(link.target)
    looped = {id for link in view.returns for id in link[:2]}
    ends: dict[str, str] = {}
    """For each box of a step, its sum, whose place the step takes."""
    for product in (box for box in view.boxes if _is_a_sign(box, "Multiply") and len(takers[box.id]) == 1):
        total = boxes[takers[product.id][0]]
        is_a_step = _is_a_sign(total, "Add") and total.frame == product.frame and product.id not in looped
        if not (is_a_step and (source := _modulated(product, into[product.id], into[total.id]))):
            continue
        norm = boxes[source]
        is_plain = not (norm.messages or norm.cause or norm.unchecked or norm.id in looped)
        if (
            norm.family == "norm"
            and norm.frame == product.frame
            and takers[source] == [product.id]
            and is_plain
        ):
            merged, title, aside = [norm, product, total], f"Adaptive {norm.title}", "scale, shift"
        else:
            merged, title, aside = [product, total], "Scale, shift", ""
        nodes = tuple(node for box in merged for node in box.nodes)
        step = Box(total.id, "layer", total.frame, title, family="norm", tooltip=total.tooltip, nodes=nodes)
        boxes[total.id] = step._replace(aside=aside, compact=True)
        ends.update((box.id, total.id) for box in merged)
    gone = {id for id, end in ends.items() if id != end}
    norms = {id for id in gone if boxes[id].family == "norm"}
    links = (
        link._replace(target=ends[link.target], label=link.label * (link.target in norms))
        if link.target in ends
        else link
        for link in view.links
        if link.source not in gone
    )
    kept = tuple(box for box in boxes.values() if box.id not in gone)
    return view._replace(boxes=kept, links=tuple({link[:3]: link for link in links}.values()))


def _is_a_sign(box: Box, operation: str) -> bool:
    return (box.shape, box.operation) == ("sign", operation)


def _modulated(product: Box, factors: list[Link], terms: list[Link]) -> str | None:
    """The box whose value is scaled and shifted. The other factor is called a scale, or else broadcasts."""
    shifts = {link.source for link in terms} - {product.id}
    scales = [link for link in factors if link.source in shifts]
    values = [link for link in factors if link.source not in shifts]
    if not len(shifts) == len(scales) == len(values) == 1:
        return None
    is_named = "scale" in (product.aside, scales[0].label.partition(" ")[0])
    scale, value = ([size for size in each[0].shape if size != "1"] for each in (scales, values))
    return values[0].source if is_named or len(scale) < len(value) else None
