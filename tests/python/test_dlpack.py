import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import nanobind
import torch

PROGRAM = """
#include <ATen/dlpack.h>
#include "exchange_table.hpp"

using Ours = warpwright::python::ExchangeTable;
#define SAME(ours, theirs) \\
  static_assert(offsetof(Ours, ours) == offsetof(DLPackExchangeAPI, theirs) && \\
                sizeof(Ours::ours) == sizeof(DLPackExchangeAPI{}.theirs))

static_assert(DLPACK_MAJOR_VERSION == 1);
SAME(major_version, header.version.major);
SAME(minor_version, header.version.minor);
SAME(previous, header.prev_api);
SAME(describe, dltensor_from_py_object_no_sync);
SAME(current_stream, current_work_stream);
static_assert(sizeof(nanobind::dlpack::dltensor) == sizeof(DLTensor));
"""


def test_the_exchange_table_lies_as_in_pytorchs_header():
    folders = [
        Path(__file__).parents[2] / "python" / "bindings",
        Path(torch.__file__).parent / "include",
        nanobind.include_dir(),
        sysconfig.get_path("include"),
    ]
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    command += [f"-I{folder}" for folder in folders]
    done = subprocess.run(command, input=PROGRAM, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
