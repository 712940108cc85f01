from typer.main import get_command
from typer.testing import CliRunner

from regrasp.cli.app import app
from regrasp.cli.startup import trimmed


def test_leaving_out_the_other_commands_options_changes_no_help():
    commands = get_command(app).commands
    asked = [[], ["check"], ["label"], ["label", "import"], ["vocab", "schema"]]

    for words in asked:
        whole, slim = (CliRunner().invoke(one, [*words, "--help"]).output for one in (app, trimmed(app, words)))
        assert slim == whole and "Usage" in whole

    slim = get_command(trimmed(app, ["ls"])).commands
    assert slim.keys() == commands.keys() and [name for name in slim if slim[name].params] == ["ls"]
