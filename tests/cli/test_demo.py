"""The demo, with real weights."""

import re
import subprocess

from tests.cli.user import COMMAND


def test_cases_stop_a_swapped_template_that_fidelity_cannot_see_and_the_original_goes_on_answering():
    done = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    _, _, after = done.stdout.partition("Ship the fine-tune")
    assert re.search(r"It passed \d of 12 cases, and is worse than the revision before", after)
    assert re.search(r"reply: +(?!.*Paris).*\n +baseline: .*Paris", after)
    assert "model: The capital of Japan is Tokyo" in after
