"""The kinds of tool that an agent can be given."""
