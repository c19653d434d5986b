// Whether a dependent launch pays. Behind a kernel that never lets its successor start early, it is 0.3 to
// 0.5 µs slower than an ordinary launch. Only a capture tells which kernel comes before.
#pragma once

#include "warpwright/export.hpp"

namespace warpwright::gpu {

// True if the stream is being captured, unless its last node is noted below or is a dependent launch itself.
// Another library's kernel that is launched ordinarily is taken to let nothing start early.
bool follows_ordinary_kernel(Stream stream);

// The kernel that the stream has just captured was launched ordinarily, but lets its successor start early.
void note_start_of_chain(Stream stream);

}  // namespace warpwright::gpu
