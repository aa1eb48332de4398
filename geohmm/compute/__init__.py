"""Run tasks on threads or on a Dask cluster, and cache what they read."""
