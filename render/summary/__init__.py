"""The table of `modelviz summary`."""
