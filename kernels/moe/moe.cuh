// The kernels around the two products of a block of experts.
#pragma once

#include "kernels/moe/choose.cuh"
#include "kernels/moe/rows.cuh"
#include "kernels/moe/sort.cuh"
