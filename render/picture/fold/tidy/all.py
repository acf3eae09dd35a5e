"""The steps of tidying, in order."""

from __future__ import annotations

from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.tidy import (
    blends,
    graphs,
    hiding,
    idioms,
    idle,
    inputs,
    reshapes,
    running_sums,
    showing,
    steps,
    written_out,
)
from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.tidy.outputs import outputs_as_boxes
from modelviz.render.picture.fold.tidy.padding import without_padding
from modelviz.render.picture.fold.tidy.reused_weights import with_weights_where_they_belong
from modelviz.render.picture.fold.tidy.slices import with_slices_as_splits

_LARGE = 100
"""In a model of this many layers, even the detailed style has no room for dropout."""


def tidied(report: Report, for_a_figure: bool, may_add_nodes: bool) -> Report:
    """A page would list added nodes among the model's."""
    source, names_outputs = SourceNames(), for_a_figure and may_add_nodes
    report = with_weights_where_they_belong(report) if may_add_nodes else report
    report = without_padding(report) if for_a_figure and not report.has_errors else report
    draft = Draft(with_slices_as_splits(report, source, names_outputs), source)
    hiding.drop_counters(draft)
    hiding.hide_rescaled_weights(draft)
    hiding.drop_caches(draft)
    hiding.hide_picks(draft)
    hiding.make_copies_agree(draft)
    if names_outputs:
        running_sums.begin_running_sums(draft)
    is_large = sum(not entry.node.plumbing for entry in report.nodes.values()) >= _LARGE
    if for_a_figure or is_large:
        hiding.drop_reads_of_sizes(draft)
        hiding.drop_masks_made_from_tokens(draft)
        idioms.name_sums_with_constants(draft)
        idioms.name_means(draft)
        idioms.name_masks(draft)
        idioms.name_residual_scales(draft)
        hiding.hide(draft, idle.is_idle if for_a_figure else idle.does_nothing)
        showing.show_what_defines_it(draft)
    showing.show_splits(draft)
    if for_a_figure:
        hiding.drop_rotary_tables(draft)
        hiding.hide_anchors(draft)
        hiding.hide_batching(draft)
        hiding.hide_dead_joins(draft)
        hiding.drop_what_is_never_called(draft)
        written_out.name_layers(draft)
        steps.name_steps(draft)
        graphs.name_message_passing(draft)
        blends.name_blends(draft)
        inputs.name_members(draft)
        idioms.name_standardizing(draft)
        reshapes.show_changes_of_shape(draft)
    outputs = list(outputs_as_boxes(draft) if names_outputs else report.outputs)
    return report._replace(nodes=draft.nodes, outputs=outputs)
