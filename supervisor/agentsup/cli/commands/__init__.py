"""Each command is two functions: `NAME_flags`, and `NAME_command`, whose docstring is its help."""
