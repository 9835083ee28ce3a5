"""Write the report from pytest-benchmark's JSON: python report.py results.json report.md."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from statistics import median
from string import Template

import plots

from fastperc._runtime.display import duration

PACKAGES = [
    "fastperc", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "cyanure", "glum",
    "liblinear-official", "river", "vowpalwabbit", "skglm", "snapml", "dask", "dask-ml",
    "polars-ds",
]  # fmt: skip
SAME_SEARCH = "A table, scaled and encoded", "The same, in one estimator"
HEADLINE_MARK = "<!-- headline -->"
# The README's names, each with a section and a pattern of its case.
HEADLINES = {
    "A standardised table": ("logistic", "flights"),
    "Amounts and one-hot levels": ("logistic", "flights_mixed"),
    "Pixels, 10 classes": ("logistic", "fashion"),
    "Embeddings, 26 classes": ("logistic", "probe"),
    "Text, 45 classes": ("logistic", "glosses"),
    "Text, 2 classes": ("snap_ml", "117,659 texts, C=1"),
    "A lasso path": ("paths", "fashion, 20,000 *"),
    "A grid search over a whole pipeline": ("searches", "A table, scaled*"),
    "One pass over a file": ("files", "*"),
    "Clustered errors": ("inference", "327,346 rows*"),
}


def spread(side: dict) -> str:
    """Format a side's median and range, or why it has none."""
    times = side["times"]
    if not times:
        return side["failure"] or f"over {duration(side['timed_out'])}"
    if len(times) == 1:
        return f"{duration(times[0])} (one run)"
    low, high = (100 * (value / median(times) - 1) for value in (min(times), max(times)))
    return f"{duration(median(times))} ({low:+.0f}% {high:+.0f}%)"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Format a Markdown table."""
    header, rows = list(header), list(rows)
    if not rows:
        return "This run did not include these cases."
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "/") for cell in line) + " |" for line in lines
    )


def annotate(case: dict) -> None:
    """Add the fastest rival, and its time over the first side's."""
    (_, ours), *others = case["sides"].items()
    times = {
        name: median(side["times"]) if side["times"] else side.get("timed_out")
        for name, side in others
        if side["times"] or side.get("timed_out")
    }
    rival = min(times, key=times.get)
    case.update(ours=ours, rival=rival, ratio=times[rival] / median(ours["times"]))
    case["is_bound"] = not case["sides"][rival]["times"]


def share_peers(cases: list[dict]) -> None:
    """Credit the peers of cases that race the same calls with their quickest case's turns.

    The first case's may include the start of scikit-learn's worker processes.
    """
    for name in list(cases[0]["sides"])[1:] if cases else ():
        best = min((case["sides"][name] for case in cases), key=lambda side: median(side["times"]))
        for case in cases:
            case["sides"][name] = best
            annotate(case)


def ratio(case: dict) -> str:
    """Format a speed-up."""
    return f"{'over ' * case['is_bound']}{case['ratio']:.1f}×"


def speed_ups(cases: list[dict], note: str | None = None) -> str:
    """Tabulate ours against the fastest peer."""
    rows = []
    for case in cases:
        name = "unknown" if case["is_bound"] else case["rival"]
        rival = name, spread(case["sides"][case["rival"]])
        notes = [case.get("note") or case.get("shape", "")] if note else []
        rows.append([case["case"], *notes, spread(case["ours"]), *rival, ratio(case)])
    notes = [note] if note else []
    return table(["Case", *notes, "fastperc", "Fastest peer", "Its time", "Speed-up"], rows)


def slow_downs(cases: list[dict]) -> str:
    """Tabulate the first side's time over the fastest other's."""
    rows = []
    for case in cases:
        rival = case["rival"], spread(case["sides"][case["rival"]])
        rows.append([case["case"], spread(case["ours"]), *rival, f"{1 / case['ratio']:.2f}×"])
    return table(["Case", "Time", "Against", "Its time", "Ratio"], rows)


def every_side(cases: list[dict]) -> str:
    """Tabulate each side's time."""
    names = list(dict.fromkeys(name for case in cases for name in case["sides"]))
    rows = [
        [
            case["case"],
            *(spread(case["sides"][name]) if name in case["sides"] else "" for name in names),
        ]
        for case in cases
    ]
    return table(["Case", *names], rows)


def cross_validations(cases: list[dict]) -> str:
    """Tabulate each side's choice and accuracy, and its speed-up over the peer."""
    rows = []
    for case in cases:
        for name, side in case["sides"].items():
            cells = [case["case"], name, f"{side['C']:.3g}", f"{side['gap']:.0e}", spread(side)]
            rows.append([*cells, "" if name == case["rival"] else ratio(case)])
    return table(["Case", "Side", "Its C", "Distance", "Time", "Speed-up"], rows)


def defaults(cases: list[dict]) -> str:
    """Tabulate the default fits."""
    rows = [
        [case["case"]]
        + [text for time, gap in case["defaults"] for text in (duration(time), f"{gap:.0e}")]
        for case in cases
        if case["defaults"]
    ]
    return table(["Case", "fastperc", "Its distance", "scikit-learn", "Its distance"], rows)


def accuracies(cases: list[dict]) -> str:
    """Tabulate distances from the optimum."""
    rows = [
        [
            case["case"],
            *(f"{case[key]:.0e}" if case[key] else "" for key in ("gap", "peer")),
        ]
        for case in cases
    ]
    return table(["Case", "fastperc", "scikit-learn's SGD"], rows)


def memory(cases: list[dict]) -> str:
    """Tabulate the peak memory."""
    rows = [
        [case["case"], *(f"{case[key] / 1e6:.0f} MB" for key in ("size", "peak")),
         f"{case['peak'] / case['size']:.2f}"]
        for case in cases
    ]  # fmt: skip
    return table(["Case", "X", "Peak above the input", "Share of X"], rows)


def many_memory(cases: list[dict]) -> str:
    """Tabulate the peak memory of many fits."""
    rows = [
        [case["case"], duration(case["time"])]
        + [f"{case[key] / 1e6:.0f} MB" for key in ("size", "results", "peak")]
        for case in cases
    ]
    return table(["Case", "Time", "Input", "Results", "Peak above the input"], rows)


def ladders(cases: list[dict]) -> str:
    """Tabulate each ladder's ends, and its steepest steps up and down."""
    rows = []
    for case in cases:
        (lowest, first), *_, (highest, last) = rungs = case["rungs"]
        steps = [(new / old, size) for (_, old), (size, new) in pairwise(rungs)]
        ends = f"{lowest:,} to {highest:,}", f"{duration(first)} to {duration(last)}"
        rows.append(
            [case["case"], *ends, *("{:.2f}× at {:,}".format(*f(steps)) for f in (max, min))]
        )
    return table(["Ladder", "Sizes", "Times", "Largest step", "Smallest step"], rows)


def traffic(cases: list[dict]) -> str:
    """Tabulate what a fit on Dask sends."""
    rows = [
        [case["case"], f"{case['gap']:.0e}", str(case["rounds"])]
        + [f"{case[key] / 1e6:.3g} MB" for key in ("sent", "received")]
        for case in cases
    ]
    return table(["Case", "Distance", "Rounds", "To each worker", "From each block"], rows)


def describe_machine(results: dict) -> str:
    """Say what the run was made on."""
    info = results["machine_info"]
    versions = ", ".join(f"{name} {info['versions'].get(name, '(absent)')}" for name in PACKAGES)
    return (
        f"Run on {results['datetime'][:10]}, at commit {results['commit_info']['id'][:7]}: "
        f"{info['cpu']['brand_raw']}, "
        f"{info['threads']} threads, {info['instruction_set']} kernels, "
        f"BLAS {' and '.join(info['blas'])}, "
        f"Python {info['python_version']}, {versions}."
    )


def main(source: Path, page: Path, readme: Path | None = None) -> None:
    """Write the page, its plots, and the README's headline table."""
    results, sections = json.loads(source.read_text()), defaultdict(list)
    for benchmark in results["benchmarks"]:
        case = benchmark["extra_info"]
        if len(case.get("sides", ())) > 1:
            annotate(case)
        sections[case.get("section")].append(case)
    share_peers([case for case in sections["searches"] if case["case"] in SAME_SEARCH])
    logistic = sections["logistic"]
    headlines = {
        name: found[0]
        for name, (section, pattern) in HEADLINES.items()
        if (found := [case for case in sections[section] if fnmatch(case["case"], pattern)])
    }
    plots.draw(headlines, logistic, page.parent / "images")
    for case in sections["files"]:
        plots.draw_stream(case, page.parent / "images")
    tables = {
        "machine": describe_machine(results),
        "logistic": speed_ups(logistic, "Shape"),
        "peers": every_side(logistic),
        "tables": speed_ups(sections["tables"], "Shape"),
        "defaults": defaults(logistic + sections["tables"]),
        "perceptron": speed_ups(sections["perceptron"], "Accuracy"),
        "l1": speed_ups(sections["l1"]),
        "l1_peers": every_side(sections["l1"][:2]),
        "cv": cross_validations(sections["cv"]),
        "dask": slow_downs(sections["dask"]),
        "dask_ml": speed_ups(sections["dask_ml"], "Distance"),
        "traffic": traffic(sections["traffic"]),
        "memory": memory(sections["memory"]),
        **{name: speed_ups(sections[name]) for name in ("latency", "batch", "epoch", "functions")},
        "everyday": speed_ups(sections["everyday"], "Shape"),
        **{name: speed_ups(sections[name], "Distance") for name in ("paths", "snap_ml")},
        "path_peers": every_side(sections["paths"]),
        "ceiling": table(
            ["Case", "Ceiling"],
            [[case["case"], f"{case['ceiling']:.1f}×"] for case in sections["ceiling"]],
        ),
        "many": speed_ups(sections["many"], "Shape"),
        "many_peers": speed_ups(sections["many_peers"], "Difference"),
        "inference": speed_ups(sections["inference"], "Difference"),
        "many_memory": many_memory(sections["many_memory"]),
        "ladders": ladders(sections["ladders"]),
        "searches": speed_ups(sections["searches"], "Shape"),
        "options": slow_downs(sections["options"]),
        "frames": speed_ups(sections["frames"]),
        "streams": speed_ups(sections["streams"]),
        "files": speed_ups(sections["files"], "Loss"),
        "orders": table(
            ["Data", "Median", "Worst"],
            [
                [case["case"], *(f"{pick(case['gaps']):.1e}" for pick in (median, max))]
                for case in sections["orders"]
            ],
        ),
        "neurons": accuracies(sections["neurons"]),
        "equal_loss": speed_ups(sections["equal_loss"], "Distance"),
        **{name: slow_downs(sections[name]) for name in ("pass", "layouts", "growth")},
        **{name: every_side(sections[name]) for name in ("builds", "threads")},
    }
    page.write_text(Template(Path(__file__).with_name("page.md").read_text()).substitute(tables))
    print(tables["logistic"], tables["tables"], tables["perceptron"], tables["latency"], sep="\n\n")
    if readme:
        rows = [
            [
                name,
                case.get("shape", case["case"]),
                duration(median(case["ours"]["times"])),
                "none had finished" if case["is_bound"] else case["rival"],
                ratio(case),
            ]
            for name, case in headlines.items()
        ]
        header = ["Job", "Data", "fastperc", "Fastest peer", "Speed-up"]
        before, _, after = readme.read_text().split(HEADLINE_MARK)
        readme.write_text(HEADLINE_MARK.join([before, f"\n{table(header, rows)}\n", after]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
