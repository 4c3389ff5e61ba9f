import subprocess
import sys

from support import REFERENCE, needs_reference


@needs_reference
def test_every_outside_reference_case_passes():
    done = subprocess.run(
        [sys.executable, REFERENCE.parent / "check_reference.py"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
