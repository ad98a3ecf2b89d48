"""psql on a terminal: tab completion and Ctrl-C."""

import os
import pty
import select
import time

pid, terminal = pty.fork()
if pid == 0:
    os.execvpe(
        "psql",
        ["psql", "--no-psqlrc", "--pset=pager=off"],
        {**os.environ, "PSQL_HISTORY": os.devnull, "TERM": "vt100"},
    )


def type_keys(keys: str, expected: str) -> None:
    os.write(terminal, keys.encode())
    screen = b""
    while expected.encode() not in screen:
        assert select.select([terminal], [], [], 20)[0], f"{keys!r} gave only {screen!r}"
        screen += os.read(terminal, 4096)


type_keys("", "=#")
type_keys("SELECT count(*) FROM shop.ord\t", "ers")
type_keys("WHERE cust\t", "omer")
type_keys("= 'Ann';\n", "84")
type_keys("SELECT * FROM endless;\n", "endless;")
time.sleep(1)
type_keys("\x03", "canceling statement due to user request")
os.write(terminal, b"\\q\n")
assert os.waitpid(pid, 0)[1] == 0
