"""The one line in vLLM's log that says what is served and what is not."""

import functools
import logging
from collections import Counter

_logger = logging.getLogger("vllm.warpwright")


class Report:
    """Of one model. It is complete once that is built, and is logged when the first weights are processed."""

    def __init__(self) -> None:
        self.served: Counter[str] = Counter()
        self.left: Counter[str] = Counter()
        self.is_logged = False

    def log(self) -> None:
        if not self.is_logged:
            self.is_logged = True
            _logger.info("warpwright serves: %s. Left to vLLM: %s.", _listed(self.served), _listed(self.left))


def _listed(counts: Counter[str]) -> str:
    return "; ".join(f"{kind} x {count}" for kind, count in counts.items()) or "no linear layers or experts"


@functools.cache
def log_refusal(reason: str) -> None:
    _logger.warning("warpwright serves nothing, and vLLM keeps its own kernels: %s", reason)


def log_hand_back(name: str, reason: str) -> None:
    """For what only the loaded values show."""
    _logger.warning("warpwright leaves %s to vLLM after all: %s", name, reason)
