"""Help pages in sections. Typer draws sections only with Rich, which is too slow to load for `--help`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from secureboost.boosting.options import BoostingOptions
from secureboost.errors import InputError
from secureboost.options import Compute, ScoreScale, TrainingOptions

VERBS = {
    "Try it on one machine": ("demo", "simulate", "audit"),
    "Set up a party": ("init", "trust", "untrust", "renew", "doctor"),
    "Offer a table": ("share", "policy", "accept", "approve", "unshare", "revoke"),
    "Train and predict": ("train", "predict", "align", "columns", "screen", "cv"),
    "Study a model": ("report", "evaluate", "explain", "drift", "curves"),
    "Manage models": ("models", "handover", "export"),
    "Run a service": ("serve", "health", "callers", "remote"),
}


def _names(options: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(options))


# An option is listed in the first section that names it, or else among the verb's own.
_OPTIONS = {
    "Label and features": ("objective", "positive_class", "features", "drop", "weight", "base_margin"),
    "Privacy and peers": ("mode", "cipher", "join", "key_bits", "local_trees", "retry_seconds"),
    "Validation": (
        *("validation_fraction", "validation", "time_column", "validation_from"),
        *("early_stopping_rounds", "eval_metric"),
    ),
    "Model": _names(BoostingOptions),
    "Scorecard": _names(ScoreScale),
    "This party's machines": _names(Compute),
}
_SHORT_PAGE = 16


def _write(formatter: Any, sections: Mapping[str, Iterable[tuple[str, str] | None]]) -> None:
    for title, entries in sections.items():
        if rows := [row for row in entries if row]:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=26)


class _OneValueEach:
    """Typer would take the last of an option's values, and drop the others in silence.

    That stays so for the training options, which scripts override by appending them.
    """

    def parse_args(self: Any, ctx: Any, args: list[str]) -> list[str]:
        single = [
            each
            for each in self.params
            if isinstance(each, TyperOption)
            and not (each.multiple or each.is_flag or each.name in _names(TrainingOptions))
        ]
        parser = self.make_parser(ctx)
        for each in single:
            parser.add_option(obj=each, opts=each.opts, dest=each.name, action="append")
        given = parser.parse_args(list(args))[0]
        for each in single:
            # The values are not shown, since one may hold a password.
            if len(set(given.get(each.name, ()))) > 1:
                raise InputError(f"{each.opts[0]} takes one value, and was given several. Keep one.")
        return list(super().parse_args(ctx, args))  # type: ignore[misc]


class Group(_OneValueEach, TyperGroup):
    pass


class Verbs(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        def row(verb: str) -> tuple[str, str]:
            return verb.ljust(max(map(len, self.commands))), self.commands[verb].get_short_help_str(100)

        _write(formatter, {title: map(row, verbs) for title, verbs in VERBS.items()})


class Verb(_OneValueEach, TyperCommand):
    @property
    def _arguments(self) -> Sequence[TyperArgument]:
        return [each for each in self.params if isinstance(each, TyperArgument)]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(each.metavar) for each in self._arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        left = {
            each.name: each.get_help_record(ctx)
            for each in self.get_params(ctx)
            if each not in self._arguments
        }
        sections = _OPTIONS if len(left) > _SHORT_PAGE else {}
        named = {title: [left.pop(name, None) for name in names] for title, names in sections.items()}
        arguments = [(str(each.metavar), each.help or "") for each in self._arguments]
        _write(formatter, {"Arguments": arguments, "Options": left.values(), **named})
