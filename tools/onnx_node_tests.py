#!/usr/bin/env python3
"""Runs ONNX's own node tests through `caulk.onnx.backend`.

Exits with 1 if any test neither passes, nor is refused, nor is a known difference.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import onnx
from onnx_node_cases import DIFFERENCES, load_cases, outcome

import caulk as ck

KINDS = "passed", "refused", "differs", "failed"


def run(device, cases, results, journal):
    for case in cases:
        kind, reason = results[case.name] = outcome(case, device)
        if kind == "failed":
            print(f"{case.name}: {reason}", flush=True)
        if journal:
            with journal.open("a") as stream:
                print(json.dumps([case.name, kind, reason]), file=stream)


def operator_of(case, cases):
    """An expanded test counts towards the operator that it is the function body of."""
    nodes = cases.get(re.sub("_expanded.*", "", case.name), case).model.graph.node
    names = [node.op_type for node in nodes]
    return next((name for name in ("SequenceMap", "Loop", "Scan", "If") if name in names), names[-1])


def page(device, cases, results):
    counts, reasons = defaultdict(Counter), defaultdict(dict)
    for case in cases.values():
        name, (kind, reason) = operator_of(case, cases), results[case.name]
        counts[name][kind] += 1
        if kind == "refused":
            reasons[name][re.sub("^.*node '[^']*': |^the model uses ", "", reason)] = None
    total = sum(counts.values(), Counter())
    lines = [
        "# ONNX operator coverage",
        "",
        f"Of the {total.total():,} node tests of onnx {onnx.__version__}, {total['passed']:,} pass, "
        f"{total['refused']} are refused, {total['differs']} differ as listed below "
        f"and {total['failed']} fail, on {device.target.name}. The tolerances are ONNX's own.",
        "",
        "`tools/onnx_node_tests.py --page docs/onnx-coverage.md` runs them and writes this page.",
        "",
        "## Differences",
        "",
        "| Tests | Why |",
        "|---|---|",
    ]
    for why in DIFFERENCES.values():
        if names := [n for n, (kind, reason) in results.items() if (kind, reason) == ("differs", why)]:
            lines.append(f"| {', '.join(f'`{name[5:]}`' for name in sorted(names))} | {why} |")
    lines += ["", "## Operators", "", "| Operator | Tests | Pass | Refused because |", "|---|--:|--:|---|"]
    for name, count in sorted(counts.items()):
        lines.append(f"| {name} | {count.total()} | {count['passed']} | {'; '.join(reasons[name])} |")
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    parser.add_argument("--device")
    parser.add_argument("--profile")
    parser.add_argument("--journal", type=Path, help="keeps results, and skips what passed in an earlier run")
    parser.add_argument("--page", type=Path, help="where to write the coverage page")
    arguments = parser.parse_args()
    device, journal = ck.device(arguments.device, arguments.profile), arguments.journal
    cases = {name: case for name, case in load_cases().items() if re.search(arguments.pattern, name)}
    earlier = map(json.loads, journal.read_text().splitlines()) if journal and journal.exists() else ()
    results = {name: (kind, reason) for name, kind, reason in earlier if name in cases and kind == "passed"}
    run(device, [case for name, case in cases.items() if name not in results], results, journal)
    counts = Counter(kind for kind, _ in results.values())
    print(f"{device.target.name}: {len(cases):,} tests, " + ", ".join(f"{counts[k]:,} {k}" for k in KINDS))
    if arguments.page:
        arguments.page.write_text(page(device, cases, results))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
