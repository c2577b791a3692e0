"""Measures what files and jobs cost around the model.

    python bench/jobs.py DATA model.fcbm formats threads serial memory kills ray
    python bench/jobs.py DATA stars.fcbm top

The records are copies of ag_news's test split, and for `serial` of web_pages' too. `top` takes
amazon_full's, and a model of their stars, which it trains if the file is not there.
"""

import argparse
import ctypes
import filecmp
import gzip
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir
from functools import partial
from itertools import cycle, product
from pathlib import Path

from fastcbm import Classifier
from fastcbm.benchmarks.timing import race
from fastcbm.config import RunSettings
from fastcbm.jobs import Job, classify_files
from fastcbm.progress import Progress
from fastcbm.records.output import compressor
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model_file import load_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from files import load, save

FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "json", "csv", "tsv", "parquet", "txt", "xlsx"]
SERIAL_BYTES, SERIAL_THREADS = 400 << 20, 24
STARS = ["very negative", "negative", "neutral", "positive", "very positive"]


class Sampler(Progress):
    """Adds up a job's CPU time by the role of each thread, from its second batch on."""

    def __init__(self) -> None:
        source = Path(__file__).with_name("thread_sampler.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", source, "-o", "sampler.so"], check=True)
        self._native, self._roles = ctypes.CDLL("./sampler.so"), {}

    def advanced(self, records: int, share: float | None = None) -> None:
        if not self._roles:
            self._native.sample_every(1000)
            self._began = records, time.process_time()
        if not self._roles or random.random() < 0.1:
            for thread in threading.enumerate():
                self._roles[thread.native_id] = thread.name.partition("_")[0]

    def shares(self, records: int) -> tuple[float, Counter[str]]:
        """Stop, and return the seconds of CPU time for a record, and each role's share of them."""
        self._native.sample_every(0)
        seconds = (time.process_time() - self._began[1]) / (records - self._began[0])
        count, shares = ctypes.c_int.in_dll(self._native, "count").value, Counter()
        for sample in (ctypes.c_int * count).in_dll(self._native, "samples"):
            # Only the threads that compress Parquet start after the last batch.
            shares[self._roles.get(abs(sample), "compressing")] += 1 / count
            shares["GIL"] += (sample < 0) / count
        self._roles = {}
        return seconds, shares


class Bench:
    def __init__(self, data: Path, model: Path) -> None:
        self.model, self._test = model.resolve(), (data / "ag_news" / "test.jsonl.gz").resolve()
        self._data = data.resolve()

    def corpus(self, records: int) -> str:
        lines = gzip.decompress(self._test.read_bytes()).splitlines(keepends=True)
        with open(name := f"{records}.jsonl", "wb") as file:
            for start in range(0, records, len(lines)):
                file.writelines(lines[: records - start])
        return name

    def command(self, source: str, *options: object) -> list[str]:
        arguments = "-m", "fastcbm", "classify", source, "-m", self.model, *options
        return [sys.executable, *map(str, arguments)]

    def run(self, source: str, *options: object) -> resource.struct_rusage:
        """Run the command, and return what it used."""
        process = subprocess.Popen(self.command(source, *options), stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage

    def formats(self) -> None:
        """A run whose scores are all remembered does everything but score."""
        rows = load(self.corpus(30_000))
        engine, remembering = (Engine(load_model(self.model), RunSettings(threads=1)) for _ in "ab")
        known = []

        def recording(texts):
            known.append(engine.score(texts))
            return known[-1]

        print("| Format | Reading and writing, µs a record | Share of a whole run |\n|---|---|---|")
        for name in FORMATS:
            if name == "txt":
                Path("in.txt").write_text("".join(row["text"] + "\n" for row in rows))
            else:
                save(f"in.{name}", rows)
            job = Job([Path(f"in.{name}")], Path(f"out.{name}"))
            around = partial(classify_files, remembering, job, overwrite=True)
            remembering.score, start = recording, time.perf_counter()
            around()
            whole = time.perf_counter() - start
            remembering.score = partial(next, cycle(known))
            seconds = race({0: around}, 0, rounds=3)[0]
            known.clear()
            print(
                f"| {name} | {1e6 * seconds / len(rows):.1f} | {seconds / whole:.1%} |", flush=True
            )

    def threads(self) -> None:
        run = partial(self.run, self.corpus(100_000), "-o", "out.jsonl", "--overwrite", "--threads")
        seconds = race({count: partial(run, count) for count in (1, 2)}, 0, rounds=3)
        print(
            f"One thread {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f}x"
        )

    def serial(self) -> None:
        """Find the share of the cheapest run that only one thread can do at a time.

        The run has the threads of a large machine. Parquet's row groups hold 25 MB.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        from fastcbm.records.formats.parquet import reader, writer

        running, sampler = RunSettings(threads=SERIAL_THREADS, network_share=0), Sampler()
        engine = Engine(load_model(self.model), running)
        print("| Input and output | µs a record | GIL | Reader | Writer | Cores |")
        print("|---|---|---|---|---|---|")
        for name, format in product(["ag_news", "web_pages"], ["jsonl", "parquet", "jsonl.zst"]):
            test, source = self._data / name / "test.jsonl.gz", Path(f"in.{format}")
            data = gzip.decompress(test.read_bytes())
            copies = SERIAL_BYTES // len(data)
            if format == "parquet":
                each = (25 << 20) // len(data)
                group = pa.concat_tables([pa.Table.from_pylist(load(test))] * each)
                with pq.ParquetWriter(source, group.schema, use_dictionary=False) as file:
                    for _ in range(copies // each):
                        file.write_table(group)
            else:
                with source.open("wb") as file:
                    file.writelines([compressor(source)(data)] * copies)
            os.sync()
            tally = classify_files(engine, Job([source], output := Path(f"out.{format}")), sampler)
            seconds, shares = sampler.shares(tally.read)
            source.unlink(), output.unlink()
            # These stages run side by side. Parquet is compressed after them, by a few threads.
            stages = shares["GIL"], shares["reader"], shares["MainThread"]
            longest = max(*stages, shares["ahead"] / reader._MOST_DECODERS)
            cores = 1 / (longest + shares["compressing"] / writer._MOST_THREADS)
            cells = " | ".join(f"{share:.1%}" for share in stages)
            print(f"| {name}, {format} | {1e6 * seconds:.2f} | {cells} | {cores:.0f} |", flush=True)

    def top(self) -> None:
        """Compare a regression's `--keep-top 10% --fast` with scoring all, by CPU time."""
        if not self.model.exists():
            rows = load(self._data / "amazon_full" / "train.jsonl.gz")
            random.Random(0).shuffle(rows)
            texts, stars = zip(
                *((r["text"], 1 + STARS.index(r["label"])) for r in rows[:3000]), strict=True
            )
            Classifier(task="regression").fit(texts, stars).save(self.model)
        data = gzip.decompress((self._data / "amazon_full" / "test.jsonl.gz").read_bytes())
        seconds = {}
        for name, copies, options in ("all", 2, []), ("top", 15, ["--keep-top", "10%", "--fast"]):
            Path("in.jsonl").write_bytes(data * copies)
            usage = self.run("in.jsonl", "-o", f"{name}.jsonl", "--threads", 1, *options)
            seconds[name] = (usage.ru_utime + usage.ru_stime) / copies
        ranked = sorted(load("all.jsonl"), key=lambda row: -row["predicted_score"])
        best = {row["text"] for row in ranked[: len(ranked) // 10]}
        kept = {row["text"] for row in load("top.jsonl")}
        print(f"{seconds['all'] / seconds['top']:.1f}x as fast.", end=" ")
        print(f"It keeps {len(kept) / len(best) / 10:.1%} of the records,", end=" ")
        print(f"with {len(best & kept) / len(best):.1%} of the whole model's best tenth.")

    def memory(self) -> None:
        """Measure without the network, whose cache is bounded and which would take an hour."""
        for records in 100_000, 10_000_000:
            usage = self.run(
                self.corpus(records), "-o", "out.jsonl.zst", "--overwrite", "--network-share", 0
            )
            print(f"{records:,} records: {usage.ru_maxrss / 1024:.0f} MB", flush=True)

    def kills(self) -> None:
        source, rng, kills, runs = self.corpus(1_000_000), random.Random(0), 0, 0
        options = "--network-share", 0, "-o"
        self.run(source, *options, "whole.jsonl.zst")
        while kills < 100 or Path("killed.jsonl.zst.partial").exists():
            command = self.command(source, *options, "killed.jsonl.zst", "--resume")
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                try:
                    assert process.wait(rng.uniform(0.1, 1.5) if kills < 100 else None) == 0
                except subprocess.TimeoutExpired:
                    process.kill()
                    kills += 1
                    continue
            assert filecmp.cmp("whole.jsonl.zst", "killed.jsonl.zst", shallow=False)
            os.remove("killed.jsonl.zst")
            runs += 1
        print(
            f"{kills} kills over {runs} jobs, each of which ended in the bytes of an unbroken run"
        )

    def ray(self) -> None:
        run = partial(self.run, self.corpus(1_200_000), "-o")
        seconds = {}
        for name, options in (
            ("local", ["out.jsonl", "--overwrite"]),
            ("Ray", ["parts.jsonl", "--ray"]),
        ):
            start = time.perf_counter()
            run(*options)
            seconds[name] = time.perf_counter() - start
        parts = b"".join(map(Path.read_bytes, sorted(Path("parts.jsonl").glob("part-*"))))
        assert parts == Path("out.jsonl").read_bytes()
        print(
            f"Local {seconds['local']:.0f} s, Ray {seconds['Ray']:.0f} s: "
            f"{seconds['local'] / seconds['Ray']:.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "cases",
        nargs="+",
        choices=["formats", "threads", "serial", "top", "memory", "kills", "ray"],
    )
    options = parser.parse_args()
    bench = Bench(options.data, options.model)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            getattr(bench, case)()


if __name__ == "__main__":
    main()
