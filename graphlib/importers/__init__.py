"""Other frameworks' models. Each importer is loaded only when one of its files is."""
