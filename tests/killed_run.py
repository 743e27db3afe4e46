"""Runs the command line, and sends itself SIGKILL just before a function's n-th call.

python -m tests.killed_run DOTTED.NAME N ARGUMENT...
"""

import itertools
import os
import pkgutil
import signal
import sys

from tscil_jax.cli import main

target, fatal_call, *arguments = sys.argv[1:]
owner_name, _, name = target.rpartition(".")
owner, calls = pkgutil.resolve_name(owner_name), itertools.count(1)
original = getattr(owner, name)


def counted(*args, **kwargs):
    if next(calls) == int(fatal_call):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*args, **kwargs)


setattr(owner, name, counted)
main(arguments)
