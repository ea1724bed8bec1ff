"""`python -m cfbench report`: a report of stored results, without training."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfbench.errors import ConfigError

if TYPE_CHECKING:
    from cfbench.results.result import Result

ABOUT = "All stored results"
DEFAULT_NAME = "results"


def main(argv: list[str]) -> int:
    """Report the stored results that pass the filters, log the report, and print where it is."""
    options = _options(argv)
    results_dir = Path(options.pop("results_dir", "results")).expanduser().absolute()
    name = options.pop("name", DEFAULT_NAME)
    if Path(name).name != name or name.startswith(".") or not 0 < len(name.encode()) <= 200:
        raise ConfigError(
            f"name: {name!r} cannot name a folder in reports. Give a short one, as in name=mine."
        )
    page = results_dir / "reports" / name / "index.html"
    if page.exists() and ABOUT not in page.read_text("utf-8"):
        raise ConfigError(
            f"name: {page.parent} is a study's report, and would be replaced. Choose another name."
        )
    if (keep := options.pop("superseded", "false").lower()) not in ("true", "false"):
        raise ConfigError(f"superseded: must be true or false, not {keep!r}.")
    chosen = _chosen(results_dir, options)
    results = [result for result in chosen if keep == "true" or not result.superseded]
    if not chosen:
        raise ConfigError(f"{', '.join(options)}: no result passes all of these filters. Remove one.")
    if not results:
        raise ConfigError("superseded: all of these results have since been run again. Add superseded=true.")

    from cfbench import tracking
    from cfbench.report.page import write_report
    from cfbench.report.sections import sweep_sections, sweep_title
    from cfbench.sweeps.task import may_log

    which = f" with {' '.join(f'{key}={value}' for key, value in options.items())}" if options else ""
    if older := len(chosen) - len(results):
        which += f", except {older} since run again with other code or data, which superseded=true would keep"
    sections = sweep_sections(results)
    title = f"{name}: " * (name != DEFAULT_NAME) + sweep_title(sections)
    page = write_report(results_dir, name, title, f"{ABOUT}{which}.", sections)
    if may_log():
        tracking.log_report(results_dir, name, page.parent, title)
    print(f"Report: {page}")
    return 0


def _options(argv: list[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(
        "python -m cfbench report",
        description="Write reports/NAME/index.html in results_dir from the results that are there.",
        epilog="Example: python -m cfbench report name=first_look setting=mnist optimizer=sgd,adam",
    )
    parser.add_argument(
        "options",
        nargs="*",
        metavar="KEY=VALUE",
        help="results_dir (default: results); name (default: results); superseded (default: false), to keep "
        "results that have since been run again; and filters, which are config keys "
        "or `sweep`, each with one value or several",
    )
    lines = parser.parse_args(argv).options
    for line in lines:
        if "=" not in line:
            raise ConfigError(f"{line}: is not KEY=VALUE. To name the report, write name={line}.")
    return dict(line.split("=", 1) for line in lines)


def _chosen(results_dir: Path, filters: dict[str, str]) -> list["Result"]:
    from omegaconf import OmegaConf

    from cfbench.config.checked import suggest
    from cfbench.config.plain import resolve
    from cfbench.results.store import all_results, check_writable
    from cfbench.studies.overrides import as_text, key_and_values
    from cfbench.tracking.destination import read_receipt

    results = all_results(results_dir)
    if not results:
        raise ConfigError(
            f"results_dir: {results_dir} holds no results. Name the folder that a run wrote to."
        )
    check_writable(results_dir)
    facts: dict[str, dict[str, list[Any]]] = {}  # a job may be a part of several sweeps
    for result in results:
        receipt = read_receipt(results_dir, result.id)
        facts[result.id] = {key: [value] for key, value in result.params.items()}
        facts[result.id]["sweep"] = [*receipt.sweeps, receipt.sweep]
    for key, text in filters.items():
        known = [value for result in results for value in facts[result.id].get(key, [])]
        if not known:
            advice = f"Write sweep={text}." if key == "study" else suggest(key, facts[results[0].id])
            raise ConfigError(f"{key}: no result has that key. {advice}")
        wanted = resolve(OmegaConf.create({"values": key_and_values(f"{key}={text}")[1]}))["values"]
        for value in wanted:
            if value not in known:
                options = list(dict.fromkeys(map(as_text, known)))
                raise ConfigError(
                    f"{key}: no result has {key}={as_text(value)}. Choose from {', '.join(options[:40])}."
                )
        results = [each for each in results if any(value in wanted for value in facts[each.id].get(key, []))]
    return results
