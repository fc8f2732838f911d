"""Tells the user why a first run is slow."""

from numba.core import event

from stream_coreset.cli.output import error_console, print_note


class _CompilationListener(event.Listener):  # type: ignore[misc]
    has_printed = False

    def on_start(self, _: object) -> None:
        if not self.has_printed:
            self.has_printed = True
            print_note("Compiling the kernels. That takes 5 to 30 seconds, and is done only once.")

    def on_end(self, _: object) -> None:
        pass


def register_compilation_notice() -> None:
    """Print a note when numba first compiles a kernel, if standard error is a terminal."""
    if error_console.is_terminal:
        event.register("numba:compile", _CompilationListener())
