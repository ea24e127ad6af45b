#!/usr/bin/env python3
"""Measures nearpage against fio and against itself, in shuffled rounds, and prints the ratios.

Each run is a fresh process. A ratio is taken within each round, and reported as the median and
the range over rounds. It needs fio, a release build, 9 GiB of memory and 16 GiB in FOLDER.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Report = dict[str, Any]
Run = Callable[[], Report]
Round = dict[str, Report]
Figure = Callable[[Round], float]

MIB = 1 << 20
POOL_MIB = 256
DATA_MIB = 8 * POOL_MIB
WORKER_COUNTS = (2, 8, 32, 64)
# Puts fio's buffers on transparent hugepages, as the pool is.
HUGE_BUFFERS = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def report_of(command: list[str], settings: dict[str, str] | None = None) -> Report:
    environment = os.environ | (settings or {})
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{done.stderr}")
    report: Report = json.loads(done.stdout)
    return report


def runs_in(folder: Path, binary: Path, seconds: int) -> dict[str, Run]:
    data, big, fresh = folder / "data", folder / "big", folder / "fresh"

    def bench(options: str, path: Path) -> Run:
        return lambda: report_of([str(binary), "bench", *options.split(), "--json", "--path", str(path)])

    def fio(options: str, path: Path, side: str, tuning: str) -> Run:
        common = f"--name=peer --ioengine=io_uring --direct=1 --size={DATA_MIB}m --output-format=json"
        command = ["fio", *common.split(), *options.split(), "--filename=" + str(path).replace(":", r"\:")]

        def run() -> Report:
            result = report_of(command + tuning.split(), HUGE_BUFFERS if tuning else None)["jobs"][0][side]
            return {"ops_per_sec": result["iops"], "bytes_per_sec": result["bw_bytes"]}

        return run

    def afresh(run: Run) -> Run:
        def again() -> Report:
            report = run()
            fresh.unlink()
            return report

        return again

    def peers(name: str, tuning: str) -> dict[str, Run]:
        scattered = f"--rw=randread --bs=4k --iodepth=64 --time_based --ramp_time=1 --runtime={seconds}"
        return {
            f"{name} random": fio(f"--readonly {scattered}", data, "read", tuning),
            f"{name} read": fio("--readonly --rw=read --bs=1m --iodepth=8", data, "read", tuning),
            f"{name} write": afresh(fio("--rw=write --bs=1m --iodepth=8 --end_fsync=1", fresh, "write", tuning)),
        }

    sized = f"--data {DATA_MIB}MiB --pool {POOL_MIB}MiB"
    timed = f"--duration {seconds}s"
    hot = f"page-read --distribution hot --data 1MiB {timed}"
    # fio reads the volume's own file, every block of which this load writes.
    bench(f"scan {sized}", data)()
    return {
        **peers("fio", ""),
        **peers("tuned fio", "--fixedbufs --registerfiles"),
        "depth 64": bench(f"page-read {sized} {timed} --depth 64", data),
        **{f"read x{n}": bench(f"page-read {sized} {timed} --workers {n}", data) for n in WORKER_COUNTS},
        **{f"hot x{n}": bench(f"{hot} --workers {n}", data) for n in (1, 2)},
        "scan": bench(f"scan {sized}", data),
        **{f"append x{n}": afresh(bench(f"append {sized} --workers {n}", fresh)) for n in (1, 2, 32)},
        "drop small": bench("drop --pool 128MiB", big),
        "drop large": bench("drop --pool 8GiB", big),
    }


def ratio(top: str, bottom: str, key: str = "ops_per_sec") -> Figure:
    return lambda runs: float(runs[top][key] / runs[bottom][key])


def counted(name: str, figure: Callable[[dict[str, int]], float]) -> Figure:
    return lambda runs: figure(runs[name]["counters"])


def share_of_memory_budget(name: str, workers: int) -> Figure:
    budget_mib = POOL_MIB * 1.03 + DATA_MIB * 0.005 + 64 + workers
    return lambda runs: float(runs[name]["peak_resident_bytes"] / MIB / budget_mib)


def against(peer: str) -> dict[str, Figure]:
    def misses(runs: Round) -> float:
        ours = runs["depth 64"]
        return float(ours["counters"]["misses"] / ours["seconds"] / runs[f"{peer} random"]["ops_per_sec"])

    return {
        f"misses a second at depth 64, over {peer}": misses,
        f"scan, over {peer}": ratio("scan", f"{peer} read", "bytes_per_sec"),
        f"append, over {peer}": ratio("append x1", f"{peer} write", "bytes_per_sec"),
    }


FIGURES: dict[str, Figure] = {
    **against("fio"),
    **against("tuned fio"),
    "frames that the cleaner supplied": counted(
        "depth 64", lambda c: c["frames_from_freelist"] / (c["frames_from_freelist"] + c["frames_self_evicted"])
    ),
    "pages read for each miss": counted("depth 64", lambda c: c["read_bytes"] / 4096 / c["misses"]),
    "64 readers, over the best of 2, 8 and 32": lambda runs: min(
        ratio("read x64", f"read x{n}")(runs) for n in WORKER_COUNTS[:-1]
    ),
    "two readers of one hot page, over one": ratio("hot x2", "hot x1"),
    "32 appenders, over two": ratio("append x32", "append x2"),
    "time to drop with an 8 GiB pool, over 128 MiB": ratio("drop large", "drop small", "seconds"),
    "peak memory of 1 reader, over its budget": share_of_memory_budget("depth 64", 1),
    "peak memory of 64 readers, over their budget": share_of_memory_budget("read x64", 64),
}


def summary(title: str, values: list[float], digits: int) -> str:
    low, middle, high = (f"{v:,.{digits}f}" for v in (min(values), statistics.median(values), max(values)))
    return f"| {title} | {middle} | {low} to {high} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="on the drive to measure")
    parser.add_argument("--binary", type=Path, default=Path("target/release/nearpage"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each timed run")
    parser.add_argument("--seed", type=int, default=1, help="of the order")
    options = parser.parse_args()

    shuffler = random.Random(options.seed)
    rounds: list[Round] = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        runs = runs_in(Path(folder), options.binary.resolve(), options.seconds)
        for number in range(1, options.rounds + 1):
            rounds.append({})
            for name in shuffler.sample(list(runs), len(runs)):
                rounds[-1][name] = report = runs[name]()
                print(f"round {number}, {name}: {report['ops_per_sec']:,.0f} a second", file=sys.stderr)

    print(f"granted: {json.dumps(rounds[0]['depth 64']['granted'])}\n")
    print("| ratio | median | range |\n|---|--:|--:|")
    for title, figure in FIGURES.items():
        print(summary(title, [figure(each) for each in rounds], 3))
    print("\n| operations a second | median | range |\n|---|--:|--:|")
    for name in runs:
        print(summary(name, [each[name]["ops_per_sec"] for each in rounds], 0))


if __name__ == "__main__":
    main()
