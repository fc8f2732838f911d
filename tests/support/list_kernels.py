"""Run `stream-coreset ARGUMENTS`, or else `compile_kernels`, then print each kernel's signatures as JSON."""

import json
import sys

from numba.core.dispatcher import Dispatcher

from stream_coreset.cli.app import app
from stream_coreset.summary.warmup import compile_kernels


def find_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("stream_coreset.")]
    return {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}


if __name__ == "__main__":
    if sys.argv[1:]:
        app(sys.argv[1:], standalone_mode=False)
    else:
        compile_kernels()
    used = [kernel for kernel in find_kernels() if kernel.signatures]
    print(json.dumps([(kernel.__name__, list(map(str, kernel.signatures))) for kernel in used]))
