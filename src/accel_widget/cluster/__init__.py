"""The same snapshot from each node of a Ray or Dask cluster. docs/development/cluster.md has the plan."""
