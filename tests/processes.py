"""Running scripts in fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start_python(script, *arguments, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, output + errors
    return output.strip()


def run_python(script, *arguments, **options):
    return output_of(start_python(script, *arguments, **options))
