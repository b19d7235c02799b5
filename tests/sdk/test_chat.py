"""`faraday` at a pseudo-terminal, mostly as a chat."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios
from contextlib import closing
from pathlib import Path

import pytest
from support import python, results, say, spoken, wait_until

PROMPT = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
CTRL_A, CTRL_C, CTRL_D, UP, ALT_ENTER = "\x01", "\x03", "\x04", "\x1b[A", "\x1b\r"
LOGIN = "import os, sys; os.setsid(); os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, *arguments):
        self.keyboard, self.device = pty.openpty()
        command = [sys.executable, "-c", LOGIN, Path(sys.executable).with_name("faraday"), *arguments]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.process = subprocess.Popen(command, env={**os.environ, "TERM": "xterm"}, **streams)
        self.unread = b""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, *texts):
        for text in texts:
            wait_until(f"the screen shows {text!r}", lambda text=text: text.encode() in self.read())
            self.unread = self.unread.split(text.encode(), 1)[1]

    def read(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self.unread += os.read(self.keyboard, 65536)
        return self.unread

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)


@pytest.fixture
def terminal():
    with closing(Terminal()) as terminal:
        terminal.expect("Faraday", PROMPT)
        yield terminal


def test_ctrl_c_stops_the_turn_and_the_sandbox_lives_on(model, terminal, tmp_path):
    sleep = f"import time; open('{tmp_path}/asleep', 'w'); time.sleep(600)"
    model.turns = [python("x = 6"), say("set"), python(sleep), python("print(x * 7)")]
    terminal.type("set x\r")
    terminal.expect("Answered", PROMPT)
    terminal.type("sleep\r")
    wait_until("the call runs", (tmp_path / "asleep").exists)
    terminal.type(CTRL_C)
    terminal.expect("Cancelled", PROMPT)
    terminal.type("use x\r")
    terminal.expect("Answered", PROMPT)
    terminal.type(CTRL_D)
    terminal.expect("faraday --chat-id chat_")
    assert terminal.process.wait() == 0
    assert results(model.requests[-1])[-1].endswith("42")


def test_lines_can_be_edited_recalled_and_abandoned(model, terminal):
    terminal.type("never sent" + CTRL_C)
    terminal.expect("Ctrl-D", PROMPT)
    for keys in [f"aspirin{CTRL_A}weigh \r", f"{UP}{ALT_ENTER}again\r"]:
        terminal.type(keys)
        terminal.expect("Answered", PROMPT)
    terminal.type("exit\r")
    terminal.expect("Continue:")
    assert [text for _, text in spoken(model.requests[-1])] == ["weigh aspirin", "done", "weigh aspirin\nagain"]


def test_a_failed_turn_does_not_end_the_chat_and_sigterm_gives_the_terminal_back(model, terminal):
    model.turns = [400]
    terminal.type("a question\r")
    terminal.expect("on strike", PROMPT)
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.process.wait() == 130
    assert termios.tcgetattr(terminal.device)[3] & termios.ECHO


def test_a_missing_file_is_refused_before_the_first_question():
    with closing(Terminal("--file", "absent.csv")) as terminal:
        terminal.expect("cannot add")
        assert terminal.process.wait() == 2


def test_a_file_waits_for_the_first_turn_that_starts(model, tmp_path):
    (tmp_path / "a.txt").write_text("added")
    Path("a.txt").write_text("in the way")
    model.turns = [python("print(open('a.txt').read())")]
    with closing(Terminal("--file", "../a.txt")) as terminal:
        terminal.expect(PROMPT)
        terminal.type("read it\r")
        terminal.expect("rename one of the two", PROMPT)
        Path("a.txt").unlink()
        terminal.type("read it\r")
        terminal.expect("Answered")
    assert results(model.requests[-1]) == ["added"]


def test_a_hangup_stops_a_single_run_in_order(model, tmp_path):
    model.turns = [python(f"import time; open('{tmp_path}/asleep', 'w'); time.sleep(600)")]
    with closing(Terminal("a question")) as terminal:
        wait_until("the call runs", lambda: terminal.read() and (tmp_path / "asleep").exists())
        terminal.process.send_signal(signal.SIGHUP)
        terminal.expect("Cancelled", "faraday resume")
        assert terminal.process.wait() == 130
