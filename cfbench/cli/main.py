"""Reading the command line: choosing the command, answering flags, and turning errors into messages.

Each command is imported when it is chosen, so that `--help` does without NumPy and the science.
"""

import errno
import logging
import pkgutil
import sys
import textwrap
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from omegaconf import OmegaConf

from cfbench.config.checked import suggest
from cfbench.config.compose import Composer, hydra_parser
from cfbench.config.plain import resolve
from cfbench.config.reading import STUDY_DIR, parse
from cfbench.errors import ConfigError

COMMANDS = {
    "ui": "cfbench.cli.tracking:ui",
    "report": "cfbench.cli.report:main",
    "sync": "cfbench.cli.tracking:sync",
}
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
GROUPS = ("setting", "optimizer", "method", "objective", "schedule", "protocol", "model", "metrics")
HELP = """\
cfbench measures catastrophic forgetting in neural networks that learn online.

Usage
  python -m cfbench setting=mnist optimizer=sgd num_seeds=50   one job
  python -m cfbench -m optimizer=sgd,adam optimizer.lr=2**-8   a job for each combination
  python -m cfbench study=thesis_chapter4                      sweep, select, evaluate, report
  python -m cfbench ui                                         browse the runs in MLflow
  python -m cfbench report                                     tables and figures of any results
  python -m cfbench sync                                       log the results that are pending

  Running a command again resumes it.

Choices
{choices}

Keys
  optimizer.lr=0.001       by default the step size selected for the setting
  methods=[replay,ewc]     several methods, in this order; their keys are as in methods.ewc.strength
  clip_norm=1              a bound on the gradient's norm
  seed=0 num_seeds=1       a job runs the seeds from seed to seed + num_seeds - 1
  measure.every=1          measure every N steps or episodes, or only at the end
  setting.episodes=500     the length of a run of mountain_car or acrobot
  model.hidden=[64,64]     the widths of the hidden layers
  engine=auto              or compiled, or torch
  device=auto              or cpu, or cuda
  threads=N                by default one for each core that the job has
  results_dir=results      all that a run writes; MLFLOW_TRACKING_URI names a server to log to
  data_dir=DIR             where data sets are kept; by default your cache folder
  rerun=true               compute again what is finished

Flags, which may come anywhere
  -m, --multirun           sweep over a,b,c or range(a,b)
  --config-dir DIR         a folder with your own YAML files and Python modules
  --cfg job [--resolve]    show every key of a config, without running it
  --hydra-help             Hydra's other flags
  --version"""


def main(argv: list[str]) -> int:
    """Carry out a command line, given without the program's name, and return its exit code."""
    if logging.lastResort:  # warnings go on reaching the terminal while a job's log is open
        logging.root.addHandler(logging.lastResort)
    try:
        if argv and argv[0] in COMMANDS:
            return pkgutil.resolve_name(COMMANDS[argv[0]])(argv[1:])
        return _unnamed_command(argv)
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        print(
            f"Error: cannot write {error.filename or 'a file'} ({error.strerror}). What was saved is safe. "
            "Make room, or move results_dir, and run the same command again.",
            file=sys.stderr,
        )
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _unnamed_command(argv: list[str]) -> int:
    """One job, a sweep or a study, unless a flag asks only for an answer."""
    if "--version" in argv:
        print(f"cfbench {metadata.version('cfbench')}")
        return 0
    args = _read_arguments(argv)
    composer = Composer(args.config_dir and Path(args.config_dir), args.config_name or "config")
    if args.help:
        _print_help(composer)
    elif args.cfg:
        _print_config(composer, args)
    elif args.hydra_help or args.info:
        composer.ask_hydra(args)
    else:
        from cfbench.cli.run import run

        return run(composer, args.overrides, args.multirun)
    return 0


def _read_arguments(argv: list[str]) -> Namespace:
    """Hydra's flags and overrides, in any order."""
    parser = hydra_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    parser.usage = "python -m cfbench"
    args = parser.parse_intermixed_args(argv)
    for flag in ("config_path", "experimental_rerun", "shell_completion"):
        if getattr(args, flag):
            _refuse(f"--{flag.replace('_', '-')} is one of Hydra's flags that cfbench does not take")
    for line in args.overrides:
        if "=" not in line and not line.startswith("~"):
            raise ConfigError(
                f"{line}: is not KEY=VALUE, and a command has to come first. {suggest(line, COMMANDS)}"
            )
    args.overrides = [str(parse(line).input_line) for line in args.overrides]
    return args


def _refuse(message: str) -> NoReturn:
    raise ConfigError(f"{message}. See python -m cfbench --help.")


def _print_help(composer: Composer) -> None:
    options = {group: composer.repository.get_group_options(group) for group in GROUPS}
    options |= {
        "study": sorted(path.stem for path in STUDY_DIR.glob("*.yaml")),
        "hydra/launcher": ["basic", "joblib", "slurm"],
    }
    lines = [
        textwrap.fill(", ".join(names), 100, initial_indent=f"  {group:25}", subsequent_indent=" " * 27)
        for group, names in options.items()
        if names
    ]
    print(HELP.format(choices="\n".join(lines)))


def _print_config(composer: Composer, args: Namespace) -> None:
    """Hydra's `--cfg`, with powers such as `2**-8` resolved too."""
    config = composer.configure(args.overrides)
    values: dict = OmegaConf.to_container(config)  # type: ignore[assignment]
    values |= resolve(config) if args.resolve else {}
    shown = {
        key: value
        for key, value in values.items()
        if args.cfg in ("all", "hydra" if key == "hydra" else "job")
    }
    for key in args.package.split(".") if args.package not in (None, "_global_") else ():
        if not isinstance(shown, dict) or key not in shown:
            raise ConfigError(f"--package: the config has no {args.package}.")
        shown = shown[key]
    print(OmegaConf.to_yaml(shown).rstrip() if isinstance(shown, dict | list) else shown)
