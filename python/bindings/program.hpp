// The launches of a model's forward pass in `generate`: planned once from Python, and then run or replayed
// without it.
//
// Activations are packed tensors, which a program keeps. Weights are bare addresses, so that it keeps no
// model alive: the Python side has checked their types and shapes, and checks that they are still there
// before each use.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "plan_cache.hpp"
#include "replay.hpp"
#include "tensor.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::python {

using Address = std::uintptr_t;

// The fields of the tuples in `_generate.description`.
using NormFields = std::optional<std::tuple<Address, float, float>>;
using FormatFields = std::tuple<std::string_view, std::string_view, bool>;
using WeightFields = std::tuple<Address, Address, std::int64_t>;
using StackFields = std::tuple<WeightFields, FormatFields, Address>;

template <class T = void>
T* pointer_to(Address address) {
  return std::bit_cast<T*>(address);
}

inline RmsNorm norm_of(const NormFields& fields) {
  const auto [weight, eps, offset] = fields.value_or(NormFields::value_type{});
  return {pointer_to(weight), eps, offset};
}

// Memory that a program's launches use in turn. It moves as it grows, so they ask for it when they run.
class SharedScratch {
 public:
  void reserve(nanobind::handle like, std::size_t bytes) {
    if (bytes > (scratch_ ? scratch_->workspace().bytes : 0)) scratch_.emplace(like, bytes);
  }

  [[nodiscard]] std::byte* data() const {
    return scratch_ ? static_cast<std::byte*>(scratch_->workspace().data) : nullptr;
  }
  [[nodiscard]] Workspace first(std::size_t bytes) const { return {bytes > 0 ? data() : nullptr, bytes}; }

 private:
  std::optional<Scratch> scratch_;
};

class Program {
 public:
  Program(nanobind::handle like, const Settings& settings);
  Program(const Program&) = delete;  // its launches point to it
  Program& operator=(const Program&) = delete;

  // out = activation(norm(x)[:, order] weights^T + bias), plus what it held if `adds`. `normed` is room for
  // norm(x), which is sure to be left there only if it `keeps` it.
  void linear(nanobind::handle x, const std::vector<WeightFields>& weights, const FormatFields& format,
              Address order, Address bias, nanobind::handle out, std::string_view activation, bool adds,
              const NormFields& norm, nanobind::handle normed, bool keeps);

  // out += the `top` experts that have the greatest of each row's logits, applied to x. With `shared`, the
  // last logit is a gate's, and out += sigmoid(that) * shared.
  void experts(nanobind::handle x, nanobind::handle logits, int top, bool normalises,
               const StackFields& gate_up, const StackFields& down, std::string_view activation,
               bool is_transposed, nanobind::handle shared, nanobind::handle out);

  void rms_norm(nanobind::handle x, const NormFields& norm, nanobind::handle y, nanobind::handle residual,
                const NormFields& sum_norm);

  // `qkv` is (batch, tokens, heads + 2 KV heads, head size). Without `out`, this only appends.
  void attention(nanobind::handle qkv, nanobind::handle out, int kv_heads,
                 const std::tuple<Address, Address, Address>& cache_lengths_firsts,
                 const std::tuple<Address, float>& rope, const NormFields& q_norm, const NormFields& k_norm,
                 float scale, float softcap, int window, Address sinks);

  void run() const;

  // Runs them for the last time, and lets go of their tensors.
  void flush();

  // From now on they run as one graph, and none may be added.
  void capture();

 private:
  TensorView kept(nanobind::handle tensor) { return view(tensors_.emplace_back(nanobind::borrow(tensor))); }

  // These put a product's A into `staged_`. The cast's scales follow its values, at the offset that it gives.
  void stage_reordered(nanobind::handle like, const GemmProblem& product, const void* x, Address order);
  std::size_t stage_cast(nanobind::handle like, const GemmProblem& product, const void* x);

  PlanOptions options_;
  bool may_capture_ = false;
  std::vector<Launch> launches_;
  std::vector<nanobind::object> tensors_;
  SharedScratch workspace_;
  SharedScratch staged_;  // what one launch prepares for the next
};

}  // namespace warpwright::python
