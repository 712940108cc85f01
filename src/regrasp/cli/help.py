"""The layout of `--help`: commands by job, examples first, usual options before rare ones, and details last."""

from textwrap import TextWrapper
from typing import Any

from typer.core import TyperCommand, TyperGroup

from regrasp.cli.examples import examples_of

FIRST_JOB = "Clean one dataset"
JOBS = {
    FIRST_JOB: "demo check review convert",
    "Keep a team's episodes in a store, find and label them": "ingest ls show sql label vocab annotate search infer",
    "Describe your robots, set limits, and see what to collect next": "rig limits audit plan",
    "Freeze training data, and trace a checkpoint back to it": "split release export train-command license run trace",
    "Improve a policy from its rollouts and takeovers": "loop interventions reward advantage policy",
    "Read a store's history, and look after it": "log diff verify gc archive rebuild purge",
}
_FEW_OPTIONS = 6


def command_name(ctx: Any) -> str:
    """As it is typed after `regrasp`."""
    return str(ctx.command_path).partition(" ")[2]


def parameter_sections(command: Any, name: str) -> dict[str, list[tuple[str, str]]]:
    """A command's arguments and options under their headings, each as it is typed and with its help."""
    shown = [one for one in command.params if not one.hidden]
    options = [one for one in shown if one.param_type_name == "option"]
    words = {word for example in examples_of(name) for word in example.split()}
    usual = [one for one in options if one.required or words & {*one.opts, *one.secondary_opts}]
    rare = [one for one in options if one not in usual]
    sections = {"Arguments": [one for one in shown if one not in options]}
    if usual and len(options) > _FEW_OPTIONS:
        sections |= {"Usual options": usual, "Other options": rare}
    else:
        sections |= {"Options": usual + rare}
    return {title: [(_as_typed(one), _about(one)) for one in own] for title, own in sections.items() if own}


def summary_and_details(command: Any) -> tuple[str, str]:
    """Its docstring's first paragraph, and the rest, which has its rules and limits."""
    summary, _, details = (command.help or "").partition("\n\n")
    return summary, details


def usage_words(command: Any) -> list[str]:
    needed = [one for one in command.params if one.param_type_name == "argument" or one.required]
    return [*map(_as_typed, needed), "[OPTIONS]"]


def _as_typed(parameter: Any) -> str:
    value = str(parameter.metavar or parameter.name.upper())
    if parameter.param_type_name == "argument":
        value = value.translate(str.maketrans("", "", "[].")) if value.startswith("[") else value.rstrip(".")
        value += "..." * (parameter.nargs == -1)
        return value if parameter.required else f"[{value}]"
    names = " / ".join(", ".join(sorted(own, key=len)) for own in (parameter.opts, parameter.secondary_opts) if own)
    return names if parameter.is_flag else f"{names} {value}"


def _about(parameter: Any) -> str:
    default = parameter.default
    if getattr(parameter, "secondary_opts", None) and default is not None:
        default = (parameter.opts if default else parameter.secondary_opts)[0]
    is_worth_saying = not (parameter.required or default is None or default is False or default == "")
    return f"{parameter.help or ''}{f' The default is {default}.' if is_worth_saying else ''}".strip()


def _write_examples(formatter: Any, examples: list[str]) -> None:
    if examples:
        with formatter.section("Examples" if examples[1:] else "Example"):
            formatter.write("".join(f"  {line}\n" for line in examples))  # Unwrapped, so that it can be copied.
        formatter.write_paragraph()


class CommandHelp(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return usage_words(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, examples_of(command_name(ctx)))
        self.format_usage(ctx, formatter)
        summary, details = summary_and_details(self)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(summary)
        for title, rows in parameter_sections(self, command_name(ctx)).items():
            with formatter.section(title):
                formatter.write_dl(rows)
        if details:
            # Not `write_text`, which would break an option's name at its hyphen.
            wrapper = TextWrapper(formatter.width, "  ", "  ", break_on_hyphens=False)
            with formatter.section("Details"):
                formatter.write("\n\n".join(map(wrapper.fill, details.split("\n\n"))) + "\n")


class GroupHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, examples_of(command_name(ctx))[:1])
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        self._write_commands(formatter, "Commands", list(self.commands))

    def _write_commands(self, formatter: Any, title: str, names: list[str]) -> None:
        with formatter.section(title):
            formatter.write_dl([(name, summary_and_details(self.commands[name])[0]) for name in names])


class MainHelp(GroupHelp):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        formatter.write_text(self.help)
        self._write_commands(formatter, FIRST_JOB, JOBS[FIRST_JOB].split())
        formatter.write_paragraph()
        formatter.write("".join(f"{job}:\n  {', '.join(JOBS[job].split())}\n" for job in JOBS if job != FIRST_JOB))
        formatter.write_paragraph()
        formatter.write_text("`regrasp COMMAND --help` gives a command's examples and options.")
        formatter.write_text("--install-completion sets up the Tab key, and --version prints the version.")
