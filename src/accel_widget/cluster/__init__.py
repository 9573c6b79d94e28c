"""The same snapshot from each node of a Ray or Dask cluster.

    in the kernel                        in the engine's worker     on the node
    watcher -> nodes -> ray_engine  ---> shipped/on_ray  --+
                        dask_engine ---> shipped/on_dask --+------> shipped/visitor -> node/reader -> probes

The reader is a process of its own, since a Dask worker is the user's, and may have another release of ours.
The package goes as an argument: Ray takes py_modules only in ray.init, and a Dask plugin would outlive the
notebook. Each request says how long to wait for the next, since nothing tells a worker that the kernel has
died. Mismatches and the parts of a gauge are worked out on the node, to keep the kernel's share small.
"""
