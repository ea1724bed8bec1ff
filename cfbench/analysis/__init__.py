"""Selection, intervals, tests and rankings of stored results. Nothing here draws or words them."""
