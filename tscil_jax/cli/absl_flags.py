"""What users of absl type after `tscil run`: flag files, JAX's flags, and those of logging."""

import functools
import logging
import sys
from collections.abc import Sequence

lazy import absl.logging
lazy import jax
lazy from absl import flags
lazy from absl.logging import converter

from tscil_jax.errors import InputError


def with_flag_files(arguments: Sequence[str]) -> list[str]:
    """Puts the lines of each `--flagfile` in its place."""
    if not any(argument.startswith("--flagfile") for argument in arguments):
        return [*arguments]
    try:
        return flags.FLAGS.read_flags_from_files(arguments, force_gnu=True)
    except flags.Error as error:
        raise InputError(f"--flagfile cannot be read: {error}") from error


def apply_flags(arguments: Sequence[str]) -> None:
    """Sets JAX's options, and sends our log through absl as its flags say."""
    _define_flags()
    flags.FLAGS.unparse_flags()
    try:
        unknown = flags.FLAGS(["run", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise InputError(str(error)) from error
    if unknown:
        raise InputError(
            f"Unknown argument {unknown[0]!r}. Set a config key with --config.KEY=VALUE; --help "
            "lists the rest."
        )
    given = {name: flags.FLAGS[name].value for name in flags.FLAGS if flags.FLAGS[name].present}
    for name in given.keys() & jax.config.values:
        jax.config.update(name, given[name])
    # A terminal gets plain lines, and a file absl's, which begin with the time and the place.
    handler = absl.logging.PythonHandler(sys.stderr, logging.Formatter())
    if given.get("log_dir") and not given.get("logtostderr"):
        handler = absl.logging.PythonHandler()
        handler.start_logging_to_file("tscil")
    log = logging.getLogger("tscil_jax")
    log.handlers = [handler]
    if "verbosity" in given:
        log.setLevel(converter.absl_to_standard(given["verbosity"]))


@functools.cache
def _define_flags() -> None:
    absl.logging.get_verbosity()  # Importing it defines its flags.
    if not jax.config.use_absl:
        jax.config.config_with_absl()
