"""What `tune` lists."""

import re


def listed(cli, folder, *flags):
    """The names, by product. Without a GPU `tune` times nothing, and for this card it compiles nothing."""
    table = cli("tune", folder, "--gpu", "a100", *flags, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    rows = re.findall(r"^(\S.*?)  +(\d+x\d+x\d+ .*?)  ", table, re.MULTILINE)
    skipped = re.findall(r"^skipped (\d+x\d+x.*?): ", table, re.MULTILINE)
    return {shape: name for name, shape in rows} | dict.fromkeys(skipped, "ours alone")
