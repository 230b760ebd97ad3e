import os
import signal
import threading

import pytest

from seqrec_dist.data.logs import sql


def test_ctrl_c_in_a_query_is_a_keyboard_interrupt(tmp_path):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    try:
        with pytest.raises(KeyboardInterrupt), sql.connect(tmp_path) as db:  # noqa: PT012
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            sql.one_row(db, "SELECT sum(hash(range)) FROM range(400000000)")
    finally:
        signal.signal(signal.SIGINT, before)
