"""The formats of `modelviz check`."""
