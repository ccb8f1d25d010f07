"""The library's own tests, from crates/tracemill-live/tests/kernel.rs."""

from support import GuestTest


class Library(GuestTest):
    def test_capture(self):
        output = self.sh("library-tests --ignored --test-threads 1").stdout
        self.assertRegex(output, r"ok\. [1-9]\d* passed")
