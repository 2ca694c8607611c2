"""The experiments of the research posters, as short programs over the engine."""
