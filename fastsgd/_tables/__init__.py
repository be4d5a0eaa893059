"""Checked data as tables, in memory or on Dask workers, and the sums that are taken over them."""
