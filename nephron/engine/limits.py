"""The most that one request may hold. The client and the command line split larger tables."""

from numbers import Integral

from nephron.errors import InvalidRequestError, TooLargeError

MAX_PATIENTS = 100_000
MAX_SAMPLES = 2_000_000  # of one series, over all patients
MAX_BYTES = 32 * 2**20
MAX_SIMULATED = 100_000_000

SIMULATOR_LOAD_SECONDS = 120  # its service may have to start, and to compile it
SLOW_CHUNK = 32  # patients of a slow model that are worked on at once


def check_limit(count: int, limit: int, things: str) -> None:
    """Raises TooLargeError if a request holds more `things` than it may."""
    if count > limit:
        message = f"a request may hold {limit:,} {things}; send the rest in another"
        raise TooLargeError("too_large", message, "inputs")


def check_cohort(patients: object, seed: object) -> None:
    """Checks the size and the seed of a cohort to simulate."""
    if not isinstance(patients, Integral) or int(patients) < 1:
        message = "patients must be a whole number, at least 1"
        raise InvalidRequestError("bad_size", message, "patients")
    if int(patients) > MAX_SIMULATED:
        message = f"a run may draw {MAX_SIMULATED:,} patients; draw the rest with another seed"
        raise TooLargeError("too_large", message, "patients")
    # There is no default: a test cohort would then be the training cohort again.
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        message = "drawing patients needs a seed, a whole number from 0 to 2^64 - 1"
        raise InvalidRequestError("bad_seed", message, "seed")
