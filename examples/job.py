"""A scheduled job: python job.py STUDY PLACE CDM_SCHEMA RESULTS_SCHEMA

The sums are taken in the database, and the result's tables replace the study's earlier rows there.
"""

import logging
import sys

import rowless as rl


def main(study: str, place: str, cdm_schema: str, results_schema: str) -> int:
    logging.basicConfig(level=logging.INFO)  # each step, and never a patient or a password
    try:
        with rl.connect(place, schema=cdm_schema) as source:
            result = rl.run(study, source, into=results_schema)
    except rl.RowlessError as error:
        logging.error("%s", error)
        return error.exit_code
    return 0 if result.converged else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
