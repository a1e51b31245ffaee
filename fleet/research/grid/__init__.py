"""A sheet as the console and the report show it. `fleet/research/page` has the code that draws it."""
