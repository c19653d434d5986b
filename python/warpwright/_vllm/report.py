"""The one line in vLLM's log that says what is served and what is not, and the warnings."""

import functools
import logging
from collections import Counter
from typing import Any

HEAD, TIED_EMBEDDING = "head", "tied embedding"
_HANDED_BACK = "warpwright_handed_back"

_logger = logging.getLogger("vllm.warpwright")


class Report:
    """Of one model. It is complete once that is built, and is logged when the first weights are processed."""

    def __init__(self, is_eager: bool = False) -> None:
        self.served: Counter[tuple[str, str]] = Counter()  # by kind and format
        self.left: Counter[tuple[str, str]] = Counter()  # by kind and reason
        self.is_logged, self._is_eager = False, is_eager

    def log_before_processing(self, method: Any) -> None:
        """vLLM tells a plug-in that a model is built in no other way. The method keeps its class."""
        process = method.process_weights_after_loading

        def log_and_process(layer: Any) -> None:
            self._log()
            process(layer)

        method.process_weights_after_loading = log_and_process

    def _log(self) -> None:
        if self.is_logged:
            return
        self.is_logged = True
        if any(kind == HEAD for kind, _ in self.served + self.left):  # then the embedding is only looked up
            for counts in (self.served, self.left):
                for key in [key for key in counts if key[0] == TIED_EMBEDDING]:
                    del counts[key]
        _logger.info("warpwright serves: %s. Left to vLLM: %s.", _listed(self.served), _listed(self.left))
        if self._is_eager and self.served:
            _logger.warning(
                "warpwright is likely to slow this engine down: with --enforce-eager, no graph hides "
                "what its calls cost the host. Drop that flag or the plug-in"
            )


def _listed(counts: Counter[tuple[str, str]]) -> str:
    parts = (f"{kind} ({detail}) x {count}" for (kind, detail), count in counts.items())
    return "; ".join(parts) or "no linear layers or experts"


@functools.cache
def log_refusal(reason: str) -> None:
    _logger.warning("warpwright serves nothing, and vLLM keeps its own kernels: %s", reason)


def hand_back(config: Any, name: str, reason: str) -> None:
    """For what only the loaded values show. `config` is the one that the layer was built under.

    A traced graph holds the choice of kernel, and vLLM's key for it covers neither the weights nor how they
    were loaded. It does cover `additional_config`, as that stands at the first forward pass.
    """
    settings = config.additional_config  # it may be the caller's own dictionary, so it is replaced
    config.additional_config = settings | {_HANDED_BACK: sorted({*settings.get(_HANDED_BACK, ()), name})}
    _logger.warning("warpwright leaves %s to vLLM after all: %s", name, reason)
