"""A model as data: ops, nodes, reports and fixes."""
