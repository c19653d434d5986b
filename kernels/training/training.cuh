// The passes between a training step's products. Their blocks are short, and none waits for another, so they
// run on whichever SMs a collective leaves free.
#pragma once

#include "kernels/training/cast.cuh"
#include "kernels/training/cross_entropy.cuh"
#include "kernels/training/gate.cuh"
#include "kernels/training/norm.cuh"
#include "kernels/training/rope.cuh"
#include "kernels/training/rows.cuh"
