"""The pieces of reasoning that ops and importers share: dtypes, broadcasting, windows and reshaping."""
