"""Run a function over rows, resumably."""
