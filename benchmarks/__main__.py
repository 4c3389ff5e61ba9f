"""python -m benchmarks [PART ...] prints each part's Markdown tables. Without a part, all the timings."""

import importlib
import sys
import warnings

from .timing import machine

TIMINGS = ("targets", "grid", "cohorts", "scale", "engines")
SIMULATIONS = ("simulate_integrate", "simulate_coxkl", "simulate_transport")

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if unknown := set(sys.argv[1:]) - {*TIMINGS, *SIMULATIONS}:
        sys.exit(f"No such part: {', '.join(unknown)}. The parts are {', '.join(TIMINGS + SIMULATIONS)}.")
    print(machine())
    for part in sys.argv[1:] or TIMINGS:
        print(f"\n## {part}\n")
        importlib.import_module(f".{part}", __package__).main()
