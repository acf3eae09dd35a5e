"""A repeat begins and ends where a turn of its loop does, and has the name that the loop gives it."""

import pytest
from pictures.test_designs import IMAGE, TOKENS, Residual, asides, conv, figure, insets, titles
from pictures.test_flow import labels, model
from pictures.test_lookalikes import Holder, linears

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.view import Options

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def detailed(net, inputs=IMAGE):
    return Picture(mv.check(net, inputs, witness=False)._report, Options()).view


def counts(view):
    return sorted(each.copies for each in (*view.frames, *view.boxes) if each.copies > 1)


def blocks(count):
    return nn.ModuleList(Residual() for _ in range(count))


class Gated(Holder):
    def __init__(self):
        super().__init__(value=conv(), gate=nn.Conv2d(8, 8, 1))

    def forward(self, x):
        return self.value(x) * self.gate(x).sigmoid()


def with_positions_once(self, x):
    for i in range(self.num_rounds):
        x = self.plain[i](x)
        if i == 0:
            x = x + self.positions
        x = self.gated[i](x)
    return x


@pytest.mark.parametrize("draw", [figure, detailed])
def test_a_first_turn_that_does_more_is_one_of_the_copies(draw):
    gated, positions = nn.ModuleList(Gated() for _ in range(6)), nn.Parameter(torch.zeros(8, 32, 32))
    view = draw(model(with_positions_once, num_rounds=6, plain=blocks(6), gated=gated, positions=positions))
    assert counts(view) == [6]
    assert any("in the first only" in " ".join([box.aside, *box.details]) for box in view.boxes)


def heads_of_each_layer(self, x):
    first, states = self.first(x), self.states(x).unflatten(-1, (4, 8))
    scores, places = [], []
    for i in range(4):
        start = first if i == 0 else states[:, :, i - 1]
        start = start.log()
        scores.append(self.score(states[:, :, i]))
        place = self.place(states[:, :, i]) + start
        places.append(place.sigmoid())
    return torch.stack(scores), torch.stack(places)


def test_turns_side_by_side_are_one_stack_that_takes_the_inputs_of_all():
    place = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    members = {"first": nn.Linear(8, 8), "states": nn.Linear(8, 32), "score": nn.Linear(8, 2), "place": place}
    view = figure(model(heads_of_each_layer, **members), TOKENS)
    (stack,) = (each for each in (*view.frames, *view.boxes) if each.stacked)
    assert stack.title == "Prediction head × 4"
    assert {"first", "states"} <= {link.source for link in view.links}


def with_skips(self, x):
    skips = []
    for i in range(4):
        x = self.down[i](x)
        skips.append(x)
    for i in range(4):
        x = self.up[i](x)
        x = x + skips[3 - i]
    return x


def test_turns_that_each_take_a_skip_of_their_own_stay_apart():
    view = figure(model(with_skips, down=blocks(4), up=nn.ModuleList(Gated() for _ in range(4))))
    assert counts(view) == []


def with_named_turns(self, x):
    for k in range(self.n_flows):
        x = self.plain[k](x)
        x = self.gated[k](x)
    return x


def with_unnamed_turns(self, x):
    for k in range(len(self.plain)):
        x = self.plain[k](x)
        x = self.gated[k](x)
    return x


@pytest.mark.parametrize(
    ("forward", "title"), [(with_named_turns, "Flow × 4"), (with_unnamed_turns, "Repeat × 4")]
)
def test_a_repeat_is_called_after_what_its_loop_counts(forward, title):
    net = model(forward, n_flows=4, plain=blocks(4), gated=nn.ModuleList(Gated() for _ in range(4)))
    assert title in [frame.title for frame in figure(net).frames]


class Peephole(Holder):
    def forward(self, x, state):
        return torch.tanh(self.conv(torch.cat([x, state], 1)) + self.peephole * state)


def over_frames(self, frames):
    state = torch.zeros_like(frames[:, 0])
    for t in range(5):
        state = self.cell(frames[:, t], state)
    return state


def test_a_cell_with_a_parameter_is_one_loop_in_the_default_style_too():
    cell = Peephole(conv=conv(16), peephole=nn.Parameter(torch.zeros(8, 1, 1)))
    view = detailed(model(over_frames, cell=cell), "f32[batch, 5, 8, 32, 32]")
    assert counts(view) == [5] and view.returns


def in_three_parts(self, x):
    parts = self.layers[0](x).chunk(4, -1)
    return self.one(parts[0]) * self.other(parts[1]).sigmoid() + parts[2]


def test_the_parts_of_a_split_that_go_three_ways_are_numbered():
    net = model(in_three_parts, layers=linears(1), one=nn.Linear(2, 2), other=nn.Linear(2, 2))
    assert labels(figure(net, TOKENS)) == ["part 1", "part 2", "part 3"]


class Partial(Holder):
    def __init__(self, count):
        super().__init__(down=conv(8, 16, stride=2), blocks=nn.Sequential(*blocks(count)), out=conv(16, 8, 1))

    def forward(self, x):
        kept, worked = self.down(x).chunk(2, 1)
        return self.out(torch.cat([kept, self.blocks(worked)], 1))


def test_every_stage_of_a_class_counts_its_blocks_if_one_does():
    view = figure(nn.Sequential(conv(), Partial(1), Partial(2), Partial(8), Partial(3)))
    assert [aside.split(" · ")[:2] for aside in asides(view, ") Partial")] == [
        ["downsample first", f"Residual block{count}"] for count in ("", " × 2", " × 8", " × 3")
    ]


def of_two_views(self, one, other):
    return self.first(self.target(one)) * self.second(self.target(other))


def test_every_call_of_a_frozen_module_says_so():
    target = nn.Sequential(conv(), *blocks(3)).requires_grad_(False)
    net = model(of_two_views, target=target, first=conv(), second=Gated())
    view = figure(net, {"one": IMAGE, "other": IMAGE}, depth=0)
    assert ["frozen" in aside for aside in asides(view, "Target")] == [True, True]


class ContentEncoder(Gated):
    pass


def test_an_attribute_with_the_words_of_its_class_has_their_order():
    net = model(lambda self, x: self.head(self.enc_content(x)), enc_content=ContentEncoder(), head=Residual())
    assert "Content encoder" in titles(figure(net, depth=0))


class Series(Holder):
    def forward(self, x):
        total = x
        for _ in range(12):
            for weight in self.weights:
                total = total + (total * x).relu() * weight
        return total


def test_a_long_formula_with_a_few_weights_is_one_box():
    series = Series(weights=nn.ParameterList(torch.ones(8, 32, 32) for _ in range(3)))
    view = figure(
        model(lambda self, x: self.head(self.series(self.stem(x))), stem=conv(), series=series, head=conv())
    )
    assert "Series" in titles(view) and not insets(view)


def with_a_state_of_zeros(self, frames):
    state = torch.zeros_like(frames[:, 0])
    for t in range(5):
        gate = self.gate(torch.cat([frames[:, t], state], 1)).sigmoid()
        state = self.update(gate * state) + self.skip(frames[:, t])
    return state


def test_a_state_that_begins_as_zeros_arrives_in_one_box():
    net = model(with_a_state_of_zeros, gate=nn.Conv2d(16, 8, 1), update=conv(), skip=conv())
    view = figure(net, "f32[batch, 5, 8, 32, 32]")
    (state,) = (box.id for box in view.boxes if box.title == "Previous state")
    assert [link.target for link in view.returns] == [state]
    assert [link.source for link in view.links].count(state) == 2


def with_two_loops(self, x):
    for cells in self.early, self.late:
        for _ in range(4):
            x = cells[1](cells[0](x))
    return x


def test_a_loop_ends_where_other_weights_begin():
    early, late = (nn.ModuleList([Residual(), Gated()]) for _ in range(2))
    assert counts(detailed(model(with_two_loops, early=early, late=late))) == [4, 4]


def with_a_memory(self, x):
    states = []
    for block in self.blocks:
        states.append(x := block(x))
    return self.head(x), [state.detach()[:, :4].exp() for state in states]


def test_copies_fold_although_each_is_kept_for_an_output():
    assert 6 in counts(figure(model(with_a_memory, blocks=blocks(6), head=conv())))


class Twice(Holder):
    def forward(self, one, other):
        for block in self.blocks:
            one, other = block(one + other), block(other - one)
        return one * other


def test_a_box_counts_its_modules_and_not_their_calls():
    net = model(lambda self, x: self.matcher(self.stem(x), x), stem=conv(), matcher=Twice(blocks=blocks(3)))
    assert not any("× 6" in aside for aside in asides(figure(net, depth=0), "Matcher"))


def with_skips_that_change(self, x):
    history = [x]
    for i in range(6):
        x = self.plain[i](x) + history[0 if i < 4 else i - 1]
        history.append(x := self.gated[i](x))
    return x


def with_an_activation_at_first(self, x):
    for i in range(6):
        x = self.gated[i](self.plain[i](x))
        x = x.tanh() if i < 4 else x
    return x


@pytest.mark.parametrize("forward", [with_skips_that_change, with_an_activation_at_first])
def test_turns_that_are_fed_in_other_ways_are_no_copies(forward):
    gated = nn.ModuleList(Gated() for _ in range(6))
    assert 6 not in counts(figure(model(forward, plain=blocks(6), gated=gated)))


def with_a_sum_of_the_state(self, x):
    state = torch.zeros(len(x), 8)
    for t in range(5):
        state = self.layers[0](x[:, t]).sigmoid() * state + (self.layers[1](x[:, t]) + state).tanh()
    return state


def test_a_sum_with_a_state_that_begins_as_zeros_adds_no_constant():
    view = figure(model(with_a_sum_of_the_state, layers=linears(2)), "f32[batch, 5, 8]")
    assert "Previous state" in titles(view) and not any("constant" in title for title in titles(view))


def only_activations(self, x):
    for _ in range(30):
        x = (x * 2 + 1).tanh()
    return self.layers[0](x)


def test_a_long_row_of_activations_is_drawn():
    assert "Linear" in titles(figure(model(only_activations, layers=linears(1)), TOKENS))


class Modulated(Holder):
    def forward(self, x, time):
        shift = self.modulation(time).tanh()[:, None] if self.modulation else None
        h = self.layers[1](self.layers[0](x).relu()).relu()
        return x + self.layers[2](h if shift is None else h + shift).relu()


def with_some_modulated(self, x, time):
    for block in self.blocks:
        x = block(x, time)
    return x


def test_a_layer_of_some_blocks_is_not_put_down_to_a_shape_that_none_changes():
    made = [Modulated(modulation=nn.Linear(4, 8) if n % 3 else None, layers=linears(3)) for n in range(5)]
    net = model(with_some_modulated, blocks=nn.ModuleList(made))
    view = figure(net, {"x": TOKENS, "time": "f32[batch, 4]"}, layout="insets")
    said = " ".join(box.aside for box in view.boxes)
    assert "in 3 of the 5 blocks" in said and "shape" not in said
