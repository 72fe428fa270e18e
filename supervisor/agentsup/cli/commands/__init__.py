"""One module for each command, with `configure` and `main`. Its docstring is its help."""
