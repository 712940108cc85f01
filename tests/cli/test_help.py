import shlex

import pytest
from typer.main import get_command

from regrasp.cli.app import app
from regrasp.cli.examples import EXAMPLES, examples_of
from regrasp.cli.help import JOBS
from regrasp.cli.startup import every_command, trimmed


def test_the_main_help_names_every_command_on_one_screen(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    lines = run("--help").out.splitlines()

    assert len(lines) < 24 and max(map(len, lines)) <= 80 and not any(line.endswith("...") for line in lines[1:])
    assert sorted(" ".join(JOBS.values()).split()) == sorted(get_command(trimmed(app, [])).commands)


def test_every_command_has_an_example_that_it_accepts():
    commands = every_command(app)

    for name, command in commands.items():
        assert examples_of(name), f"Give {name} an example in cli/examples.py."
        for example in examples_of(name):
            command.make_context(name, shlex.split(example)[len(name.split()) + 1 :])
    assert sum(len(examples_of(name)) for name in commands) == len(EXAMPLES)


def test_help_starts_with_an_example_and_lists_usual_options_first(run):
    said = run("convert", "--help").out

    assert said.startswith("Examples:\n  regrasp convert my-dataset clean --to lerobot-v3 --keep pass\n")
    assert "Usage: regrasp convert SOURCE... DEST --to FORMAT [OPTIONS]" in said
    usual, rare = said.partition("Usual options:")[2].split("Other options:")
    assert "--keep" in usual and "--crf" in rare and "--crf" not in usual
    assert "Write a clean copy" in said.partition("Arguments:")[0] and "25,000" in rare.partition("Details:")[2]


@pytest.mark.parametrize(
    ("typed", "meant"), [("chek", "check"), ("label imprt", "import"), ("check . --reprot x", "--report")]
)
def test_a_mistyped_command_or_option_suggests_the_nearest(run, typed, meant):
    outcome = run(*typed.split())

    assert outcome.status == 2 and meant in outcome.err.partition("Error")[2]


@pytest.mark.parametrize(
    ("line", "offered"),
    [("regrasp conv", "convert"), ("regrasp convert a b --ke", "--keep"), ("regrasp rig d", "draft")],
)
def test_the_shell_completes_commands_and_options(run, monkeypatch, line, offered):
    monkeypatch.setenv("_REGRASP_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", line)
    monkeypatch.setenv("COMP_CWORD", str(len(line.split()) - 1))

    assert run().out.split() == [offered]
