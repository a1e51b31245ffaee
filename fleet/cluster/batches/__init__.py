"""What a batch has beyond a list of prompts: rows and a template, a table of results, and one report on them."""
