"""Reading the input table, and writing the output."""
