"""How learners, metrics, numbers and counts of seeds are written."""

import math
from collections.abc import Iterable, Sequence

from cfbench.analysis.names import interval, metric_of
from cfbench.analysis.ranking import Ranking
from cfbench.results.averages import seed_counts
from cfbench.results.result import Result

PROPER = {"sgd": "SGD", "momentum": "Momentum", "rmsprop": "RMSProp", "adam": "Adam", "adamw": "AdamW"}
PROPER |= {"adagrad": "Adagrad"}


def learner_name(label: str) -> str:
    """
    >>> learner_name("rmsprop 0.9"), learner_name("my_adam")
    ('RMSProp 0.9', 'my_adam')
    """
    first, space, rest = label.partition(" ")
    return PROPER.get(first, first) + space + rest


def metric_name(name: str) -> str:
    """
    >>> metric_name("mean_rmsve")
    'mean RMSVE'
    """
    return name.replace("_", " ").replace("rmsve", "RMSVE")


def listing(items: Iterable[str], most: int = 6) -> str:
    """
    >>> listing("abc"), listing("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    names = list(items)
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def numbers(first: float, *others: float) -> list[str]:
    """Numbers that belong together, all to the precision that suits the greatest.

    >>> numbers(105.674, 2.261), numbers(0.07681, 0.0048), numbers(3.1e-6)
    (['105.67', '2.26'], ['0.0768', '0.0048'], ['3.10e-06'])
    """
    values = (first, *others)
    size = max((abs(value) for value in values if math.isfinite(value)), default=0)
    style = ".2e" if size >= 1e6 or 0 < size < 1e-3 else ".2f" if size >= 10 else ".4f"
    return [f"{value:{style}}" for value in values]


def p_value(p: float) -> str:
    return "no test" if math.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.3g}"


def losses(result: Result | None) -> str:
    """The seeds that a mean leaves out, as in `3 diverged, 1 unfinished`."""
    if result is None:
        return "no result"
    counts = {name.removeprefix("seeds_"): count for name, count in seed_counts(result.outcome).items()}
    counts["not run"] = len(result.missing_seeds)
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count and status != "ok")


def seeds(result: Result | None) -> str:
    return ", ".join(filter(None, [f"{result.outcome.ok.sum()} ok" if result else "", losses(result)]))


def intervals(results: Sequence[tuple[str, Result | None]], names: Iterable[str]) -> str:
    """A sentence for each measuring interval above 1 among the metrics behind these curves or means."""
    found: dict[int | str, dict[str, list[str]]] = {}
    for name in names:
        for label, result in results:
            if result and (metric := metric_of(name, result.config)):
                every = interval(name, result.config)
                if every not in (1, "end"):
                    found.setdefault(every, {}).setdefault(metric_name(metric), []).append(label)
    everyone = {label for label, result in results if result}
    sentences = []
    for every, metrics in sorted(found.items()):
        by_learners: dict[str, list[str]] = {}
        for metric, labels in metrics.items():
            who = (
                "" if set(labels) == everyone else f" for {listing(map(learner_name, dict.fromkeys(labels)))}"
            )
            by_learners.setdefault(who, []).append(metric)
        parts = "; ".join(listing(each) + who for who, each in by_learners.items())
        sentences.append(f" Measured at intervals of {every}: {parts}.")
    return "".join(sentences)


def ranking_title(ranking: Ranking) -> str:
    """The summary's name, with an arrow for the way that is better."""
    return f"{metric_name(ranking.summary)} {'↑' if ranking.better == 'higher' else '↓'}"
