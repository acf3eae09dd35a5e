"""Keeps a user's script from harming their files while modelviz runs it."""
