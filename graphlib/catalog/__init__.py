"""What modelviz says of itself: the op reference, the schema and the explanations."""
