"""Each benchmark takes the options, and yields the rows of a table as dicts."""
