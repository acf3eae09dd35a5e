"""Tables and lists: the summary, a diff, the ops and the codes."""
