"""From a path or an object to a `Model`, by way of the front end that claims it."""
