"""One pass over a model, and what each op's rule works with."""
