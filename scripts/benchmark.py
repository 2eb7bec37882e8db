"""Measure torchbelief beside its peers, both sides in one run with the same threads.

python scripts/benchmark.py                      # all that need no data folder
python scripts/benchmark.py predict skipping     # some of them
python scripts/benchmark.py accuracy ignorance --data FOLDER
python scripts/benchmark.py predict agreement --device cuda
"""

import argparse
import platform
from pathlib import Path

import torch
from benchmarks import (
    commands,
    ebrb_speed,
    evidence,
    files,
    functions,
    paths,
    psl,
    quality,
    rough,
    trained,
)

PARTS = trained, quality, ebrb_speed, evidence, rough, psl, files, paths, functions, commands
BENCHMARKS = {name: run for part in PARTS for name, run in part.BENCHMARKS.items()}
NEED_DATA = {"accuracy", "ignorance", "reducts", "reducer_quality", "miner"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--data", type=Path, help="a folder with baselines.csv and uci/")
    parser.add_argument(
        "--peer",
        type=Path,
        help="a folder with the peer installed: torchbelief, scikit-rough or pslpython",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on generated sizes")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="parts of the paths' names")
    parser.add_argument("--inputs", nargs="+", choices=paths.INPUTS, help="for estimators")
    parser.add_argument("--every-input", action="store_true", help="a row for each path and input")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if not options.data and (needy := NEED_DATA.intersection(options.names)):
        parser.error(f"--data is needed for {', '.join(needy)}")

    on_cpu = options.device == "cpu"
    hardware = platform.machine() if on_cpu else torch.cuda.get_device_name(options.device)
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in options.names or [n for n in BENCHMARKS if options.data or n not in NEED_DATA]:
        print(f"\n## {name}: {BENCHMARKS[name].__doc__}\n")
        for index, row in enumerate(BENCHMARKS[name](options)):
            if index == 0:
                print(f"| {' | '.join(row)} |\n|{' --- |' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


if __name__ == "__main__":
    main()
