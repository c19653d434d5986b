// The launch of each mHC kernel, from which operators.cpp puts the operators together.
#pragma once

#include "ops/mhc/queue.hpp"

namespace warpwright::mhc {

// Fills in the sizes and the policy. With `gradient`, for pre_mix's backward.
void launch_mix(const Call& call, Entry entry, MixParams params,
                StreamGradient gradient = StreamGradient::store);

void launch_sinkhorn(const Call& call);

// The two parts of the tensor `saved`.
struct Saved {
  Saved(const MhcProblem& problem, void* memory);

  float* pre;
  float* sums;
};

struct Partials {
  const float* sums;
  Exchange exchange;
};

// Projects `x`, or in a fused step the post_mix of it.
Partials launch_slab_forward(const Call& call, const void* x);

// From those to the gates. Given `mixed`, it also applies pre_mix to those streams.
void launch_gates_forward(const Call& call, const Partials& partials, const Saved& saved, const void* mixed);

// Partial sums that one last launch adds up.
class Sums {
 public:
  void add(const float* parts, int part_count, std::int64_t stride, void* out, std::int64_t count);
  // The bias's gradient, if the call has a bias, from dy.
  void add_bias(const Call& call);
  void launch(const Call& call) const;

 private:
  SumParams params_{};
  int jobs_ = 0;
};

// Gives the tokens' records. `pre` is what mixed u, and is read by a fused step alone.
const float* launch_gates_backward(const Call& call, const float* d_pre, const float* pre, Sums& sums);

// `x` is the projection's input, or in a fused step post_mix's. The gradient goes to `d_x`, on top of `given`
// where the kernel's mode adds one; the two may be the same.
void launch_slab_backward(const Call& call, const float* records, const void* x, const void* given, void* d_x,
                          Sums& sums);

// If the call has a norm weight. Follows the sums.
void launch_norm_weight_backward(const Call& call);

inline const float* floats(const void* pointer) { return static_cast<const float*>(pointer); }
inline float* floats(void* pointer) { return static_cast<float*>(pointer); }
inline const u16* halves(const void* pointer) { return static_cast<const u16*>(pointer); }
inline u16* halves(void* pointer) { return static_cast<u16*>(pointer); }

}  // namespace warpwright::mhc
