"""Compiling and caching, on a kernel small enough to compile in a test."""

import os
import subprocess
import sys

PROGRAM = """
import sys
from tallyard.compiling import kernel

@kernel
def twice(number: int) -> int:
    return 2 * number

print(twice(21), "numba.cpython.unicode" in sys.modules)
"""


def test_a_read_only_install_compiles_once_says_so_and_mends_a_broken_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Root may write anywhere, so a file stands where each of the usual folders would be made.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    home = str(tmp_path / "home")
    env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": str(tmp_path)}
    env.pop("NUMBA_CACHE_DIR", None)

    def run():
        command = [sys.executable, tmp_path / "program.py"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        answer, loaded_compiler = done.stdout.split()
        return answer, "compiling the kernels" in done.stderr, loaded_compiler

    assert run() == ("42", True, "True")
    assert run() == ("42", False, "False")
    (index,) = tmp_path.glob("tallyard-kernels-*/*/program.*.nbi")
    index.write_bytes(b"")
    assert run() == ("42", True, "True")
    assert index.stat().st_size > 0
