"""Runs the named benchmarks, or all of them, in a temporary folder."""

import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from offline import gate, generate, shadow
from pipeline import default, growth, held, million
from publish import cpu, lag

ALL = {b.__name__: b for b in (cpu, lag, shadow, generate, gate, default, held, growth, million)}

with TemporaryDirectory() as folder, chdir(folder):
    for name in sys.argv[1:] or ALL:
        ALL[name]()
