"""One module per query type: its request, its response, its work estimate and `run_query`.

Import the `summary` package inside functions here: clients and `--help` load these modules without numba.
"""
