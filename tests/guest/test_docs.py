"""The commands in the README and the tutorial that need root."""

import re
import signal

from support import CGROUPS, ROOT, SPIN, GuestTest, run_for


def recordings(page):
    found = re.findall(
        r"^    sudo .*tracemill\S* record (.*)", (ROOT / page).read_text(), re.MULTILINE
    )
    assert found, page
    return found


class Docs(GuestTest):
    def test_each_recording_can_be_explained(self):
        (CGROUPS / "shop").mkdir()
        self.member("shop/web", SPIN)
        self.member("batch", SPIN)
        for flags in {*recordings("README.md"), *recordings("docs/tutorial.md")}:
            recorder = self.recorder(flags)
            if "--keep" in flags:
                run_for(2)
                recorder.send_signal(signal.SIGUSR1)
            self.assertEqual(recorder.wait(), 0)
            self.assertIn("/shop/web", self.sh("tracemill explain").stdout)
