"""Time rerunning a finished sweep against Hydra running as many empty jobs.

python benchmarks/resume.py [--jobs 300] [--repeats 3]

Hydra is timed on two apps whose function does nothing: one with cfbench's config tree, and one whose
config is a single key. The sweep is run once first, untimed. Each time is the best of the repeats.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cfbench.config.reading import CONF_DIR

EMPTY_APP = """
import hydra

hydra.main(config_path={folder!r}, config_name="config", version_base="1.3")(lambda config: None)()
"""


def run(folder: Path, *arguments: str, expect: str = "") -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode or expect not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began


def empty_app(folder: Path, name: str, conf: Path) -> str:
    (folder / name).write_text(EMPTY_APP.format(folder=str(conf)))
    return name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    rates = "optimizer.lr=" + ",".join(f"{number + 1}e-5" for number in range(args.jobs))
    sweep = ["-m", "cfbench", "-m", rates, "setting.episodes=2"]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text("optimizer: {lr: 1}\n")
        same_tree = [
            empty_app(folder, "tree.py", CONF_DIR),
            "-m",
            rates,
            "hydra.sweep.subdir=${hydra.job.num}",
        ]
        commands = {
            "cfbench, all finished": (sweep, f"0 done, {args.jobs} skipped"),
            "Hydra, cfbench's config": (same_tree, ""),
            "Hydra, one-key config": ([empty_app(folder, "bare.py", folder), "-m", rates], ""),
        }
        run(folder, *sweep, "hydra/launcher=joblib", expect=f"{args.jobs} done")
        seconds = {
            label: min(run(folder, *arguments, expect=expect) for _ in range(args.repeats))
            for label, (arguments, expect) in commands.items()
        }

    ours = seconds["cfbench, all finished"]
    print(f"| {args.jobs} jobs | Seconds | cfbench's share |\n| --- | --- | --- |")
    for label, taken in seconds.items():
        print(f"| {label} | {taken:.1f} | {ours / taken:.2f} |")


if __name__ == "__main__":
    main()
