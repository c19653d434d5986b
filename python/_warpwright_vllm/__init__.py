"""The entry point that every vLLM loads. It lies outside the package, which only an engine that asks imports.

vLLM calls `register` before it has a configuration. Classes put in its registries then would replace the
layers of every engine, and clash with other plug-ins. So `register` only watches models being built.
"""

import functools
import logging
from typing import Any

from torch import nn

SETTING = "warpwright"
TESTED_VERSIONS = ("0.26.0",)

_logger = logging.getLogger("vllm.warpwright")  # under vLLM's own, so that its handlers print it


@functools.cache
def register() -> None:
    import vllm.config

    if hasattr(vllm.config, "get_current_vllm_config_or_none"):
        nn.modules.module.register_module_module_registration_hook(_on_submodule)
    else:  # there is no telling whether an engine asks
        _warn_of_version()


def _on_submodule(parent: nn.Module, _name: str, child: nn.Module | None) -> None:
    import vllm.config

    config = vllm.config.get_current_vllm_config_or_none()
    if child is None or not _is_asked(getattr(config, "additional_config", None)):
        return
    if vllm.__version__.partition("+")[0] not in TESTED_VERSIONS:
        _warn_of_version()
        return
    from warpwright._vllm.adoption import adopt

    adopt(config, parent, child)


def _is_asked(settings: Any) -> bool:
    value = settings.get(SETTING, False) if isinstance(settings, dict) else False
    if not isinstance(value, bool):
        raise ValueError(f'"{SETTING}" in --additional-config must be true or false, not {value!r}')
    return value


@functools.cache
def _warn_of_version() -> None:
    import vllm

    _logger.warning(
        "warpwright serves nothing: it is tested with vLLM %s, and this is %s, which keeps its own kernels",
        " and ".join(TESTED_VERSIONS),
        vllm.__version__,
    )
