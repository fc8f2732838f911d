"""The `demo` command: the service on generated points."""

import signal
from typing import Annotated

import typer

from stream_coreset.cli import report
from stream_coreset.cli.options import JsonOption, KOption, build_http_access, expand_option_groups
from stream_coreset.cli.output import print_json, show_spinner
from stream_coreset.settings import MAX_SEED, Settings
from stream_coreset.web.access import HttpAccess


@expand_option_groups(http=build_http_access)
def demo(
    http: HttpAccess,
    kafka: Annotated[
        bool, typer.Option("--kafka", help="Run a local Kafka and both workers. Needs Java 17 and Maven.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Show an endless, drifting stream on the dashboard instead.")
    ] = False,
    points: Annotated[
        int, typer.Option(min=1, max=50_000_000, help="The number of points to generate.")
    ] = 5_000_000,
    k: KOption = 10,
    seed: Annotated[int, typer.Option(min=0, max=MAX_SEED, help="Another seed gives other points.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Try it on generated data. Compares the estimated cost with the true cost, and needs no broker."""
    settings = Settings.from_arguments(k)
    # So that the broker, the workers and their files are removed however the demo is stopped.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)

    from stream_coreset.cli import demo_data, demo_live, demo_runs
    from stream_coreset.cli.compilation_notice import register_compilation_notice
    from stream_coreset.summary.warmup import compile_stream_kernels, compile_worker_kernels

    register_compilation_notice()
    with show_spinner("Loading"):
        if kafka:  # or each worker would compile them
            compile_worker_kernels(settings)
        else:
            compile_stream_kernels(settings, "float64" if serve else "float32", include_queries=serve)
    if serve:
        (demo_live.serve_on_kafka if kafka else demo_live.serve_embedded)(k, seed, http)
        return
    with show_spinner("Generating points"):
        data = demo_data.generate_points(points, k, seed)
    result = (demo_runs.run_on_kafka if kafka else demo_runs.run_embedded)(data, settings)
    with show_spinner("Computing the true cost"):
        true_cost = demo_data.compute_true_cost(data, result.solution.centers)

    solution, cost, rate = result.solution, result.cost, points / result.seconds
    if as_json:
        sizes = {"count": solution.count, "dimensions": data.shape[1], "coreset_size": result.coreset_size}
        costs = {"cost": cost.value, "low": cost.low, "high": cost.high, "true_cost": true_cost}
        clusters = {"centers": solution.centers, "weights": solution.weights}
        print_json(sizes | clusters | costs | {"points_per_second": rate})
        return
    report.print_line(
        f"{solution.count:,} points of {data.shape[1]} dimensions, sampled to {result.coreset_size:,} rows"
    )
    report.print_line(f"{rate:,.0f} points a second, {result.timing_description}")
    report.print_line("")
    report.print_clusters(solution)
    report.print_line("")
    report.print_line(
        f"cost estimated from the coreset  {cost.value:,.0f}  (95%: {cost.low:,.0f} to {cost.high:,.0f})"
    )
    error = f"  (the estimate is off by {cost.value / true_cost - 1:+.2%})" if true_cost else ""
    report.print_line(f"true cost, on every point        {true_cost:,.0f}{error}")
