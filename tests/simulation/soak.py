"""`make soak`: many histories, and then the simulation without each safeguard in turn."""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.machine import simulate
from tests.simulation.safeguards import SAFEGUARDS

PROCESSES = 2


def _share(histories, seed):
    began = time.process_time()
    try:
        totals = simulate(histories, seed)
    except Exception as violation:
        # The history that shows it is in the notes, which do not survive the way to the parent.
        raise AssertionError("\n".join([repr(violation), *getattr(violation, "__notes__", ())])) from violation
    return totals + Counter(seconds=time.process_time() - began)


def _without(name, seed):
    return SAFEGUARDS[name].violation(seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    print(f"To repeat this run: make soak SEED={options.seed} HISTORIES={options.histories}", flush=True)
    with ProcessPoolExecutor(PROCESSES) as pool:
        each = -(-options.histories // PROCESSES)
        shares = [pool.submit(_share, each, f"{options.seed}/{index}") for index in range(PROCESSES)]
        totals = sum((share.result() for share in shares), Counter())
        print(
            f"No violation in {totals['histories']:,} histories: {totals['passes']:,} passes, {totals['effects']:,} "
            f"effects, of which {totals['splits']:,} moved a route and {totals['notes']:,} were about sleep. "
            f"{totals['shared']:,} ended with a shared workload, and {totals['adapters']:,} with an adapter. "
            f"{totals['histories'] / totals['seconds']:.0f} histories a second of CPU.",
            flush=True,
        )
        found = {name: pool.submit(_without, name, options.seed) for name in SAFEGUARDS}
        for name, violation in found.items():
            print(f"Without {name}: {violation.result() or 'nothing was found'}", flush=True)
    if missed := [name for name, violation in found.items() if not SAFEGUARDS[name].explains(violation.result())]:
        sys.exit(f"The simulation did not show the need for: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
