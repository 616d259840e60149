"""Runs one command: gathers its settings, starts its log, and words each mistake as one line."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from typer.core import TyperCommand

from tallyard.cli import catalog
from tallyard.cli.log_setup import start_logging
from tallyard.errors import TallyardError
from tallyard.formats.human import plain

if TYPE_CHECKING:
    from tallyard.cli.settings_file import Setting

log = logging.getLogger(__name__)


def run(name: str, arguments: list[str]) -> None:
    _prepare_streams()
    _Run(name).main(arguments)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class _Run:
    def __init__(self, name: str) -> None:
        self._name, self._command = name, catalog.load(name)
        self._from_file: dict[str, Setting] = {}
        self._json_log = False
        for words, leaf in catalog.leaves(self._command, (name,)):
            config = catalog.options(leaf)["config"]
            config.is_eager, config.callback = True, partial(self._read_settings, words, leaf)
            leaf.callback = partial(self._call, leaf.callback)

    def main(self, arguments: list[str]) -> None:
        """Not typer's own, which draws boxes round errors and is silent about a closed pipe."""
        if not arguments and self._command.no_args_is_help:
            self.main(["--help"])
            sys.exit(2)
        words, help_names = f"tallyard {self._name}", ["--help", "-h"]
        try:
            with self._command.make_context(words, arguments, help_option_names=help_names) as made:
                self._command.invoke(made)
        except typer.Exit as ending:
            if ending.exit_code:
                sys.stdout.flush()
                sys.exit(ending.exit_code)
        except typer.Abort:
            sys.exit(130)
        except typer.TyperException as error:
            self._fail(self._usage_mistake(error), error.exit_code)
        except BrokenPipeError:
            raise
        except OSError as error:
            self._fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
        except TallyardError as error:
            self._fail(str(error), 1)
        except Exception:
            if not self._json_log:
                raise
            log.exception("internal error, please report it")
            sys.exit(1)

    def _read_settings(
        self, words: tuple[str, ...], leaf: TyperCommand, context: Any, _: object, path: Path | None
    ) -> Path | None:
        if path is not None:
            from tallyard.cli.settings_file import SettingsFile

            file = SettingsFile(path)
            file.check_tables(self._name, self._command)
            self._from_file = file.settings(words, leaf)
            context.default_map = {name: found.value for name, found in self._from_file.items()}
        return path

    def _call(
        self,
        command: Callable[..., object] | None,
        /,
        config: Path | None,
        log_format: str,
        verbose: bool,
        **given: object,
    ) -> None:
        assert command is not None
        self._json_log = log_format == "json"
        start_logging(self._name, self._json_log, verbose)
        gc.freeze()
        gc.enable()
        command(**given)

    def _usage_mistake(self, error: typer.TyperException) -> str:
        context, option = getattr(error, "ctx", None), getattr(error, "param", None)
        source = context and option and context.get_parameter_source(option.name)
        if option and source and source.name == "ENVIRONMENT":
            return f"{option.envvar}: {_one_line(error.message)}"
        if option and source and source.name == "DEFAULT_MAP":
            return f"{self._from_file[option.name].place}: {_one_line(error.message)}"
        words = context.command_path if context else f"tallyard {self._name}"
        said = _one_line(error.format_message())
        return said if said.endswith("?") else f"{said}; see `{words} --help`"

    def _fail(self, message: str, status: int) -> NoReturn:
        if self._json_log:
            log.error("%s", message)
        else:
            print(f"tallyard: {plain(message)}", file=sys.stderr)
        sys.exit(status)


def _one_line(message: str) -> str:
    return " ".join(message.split()).replace("Value error, ", "").removesuffix(".")[:500]
