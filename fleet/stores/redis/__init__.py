"""The store of a cluster. Only this package knows Redis's keys, fields and Lua operations."""
