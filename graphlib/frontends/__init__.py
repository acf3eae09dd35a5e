"""Each front end turns one kind of file or object into a `Model`."""
