#include "program.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "gpu/device.hpp"
#include "warpwright/attention.hpp"
#include "warpwright/sampling.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

struct StepHash {
  std::size_t operator()(const NormProblem& problem) const {
    return hash_sizes({problem.rows, problem.width});
  }
  std::size_t operator()(const AttentionProblem& problem) const {
    return hash_sizes({problem.batch, problem.tokens});
  }
  std::size_t operator()(const SamplingProblem& problem) const { return hash_sizes({problem.batch}); }
};

// The addresses are those of the tokens, the report, the finished flags and the lengths.
void sample(nb::handle logits, nb::handle noise,
            const std::tuple<Address, Address, Address, Address>& addresses,
            const std::tuple<float, int, float, float>& warpers, const std::vector<std::int32_t>& end_tokens,
            bool ban_end, std::int64_t pad_token) {
  const TensorView rows = view(logits);
  const auto [tokens, report, finished, lengths] = addresses;
  const auto [temperature, top_k, top_p, softcap] = warpers;
  cached_plan<SamplingPlan, StepHash>(SamplingProblem{rows.shape[0], rows.shape[1], rows.dtype.value()},
                                      {.device = rows.device})
      .launch({rows.data, noise.is_none() ? nullptr : static_cast<const float*>(view(noise).data),
               pointer_to<std::int64_t>(tokens), temperature, top_k, top_p, softcap, end_tokens, ban_end,
               pointer_to<std::int32_t>(finished), pad_token, pointer_to<std::int32_t>(lengths),
               pointer_to<std::int64_t>(report)},
              current_stream(rows.device));
}

}  // namespace

Program::Program(nb::handle like, const Settings& settings)
    : options_(plan_options(view(like).device, "auto", settings)) {
  Stream stream = current_stream(options_.device);
  options_.sm_limit = gpu::sm_limit_on(stream, options_.sm_limit);
  options_.beside_collectives = false;              // none overlaps a decode step
  may_capture_ = gpu::sm_limit_on(stream, 0) == 0;  // a graph would leave the green context
}

void Program::rms_norm(nb::handle x, const NormFields& norm, nb::handle y, nb::handle residual,
                       const NormFields& sum_norm) {
  const TensorView rows = kept(x);
  const auto plan = cached_plan<NormPlan, StepHash>(
      NormProblem{rows.shape[0], rows.shape[1], rows.dtype.value()}, options_);
  const NormArguments arguments{rows.data, norm_of(norm), kept(y).data,
                                residual.is_none() ? nullptr : kept(residual).data, norm_of(sum_norm)};
  launches_.emplace_back([plan, arguments](Stream stream) { plan.launch(arguments, stream); });
}

void Program::attention(nb::handle qkv, nb::handle out, int kv_heads,
                        const std::tuple<Address, Address, Address>& cache_lengths_firsts,
                        const std::tuple<Address, float>& rope, const NormFields& q_norm,
                        const NormFields& k_norm, float scale, float softcap, int window, Address sinks) {
  const TensorView heads = kept(qkv);
  const AttentionProblem problem{heads.shape[0],
                                 heads.shape[1],
                                 static_cast<int>(heads.shape[2]) - 2 * kv_heads,
                                 kv_heads,
                                 static_cast<int>(heads.shape[3]),
                                 heads.dtype.value()};
  const auto [cache, lengths, firsts] = cache_lengths_firsts;
  const AttentionArguments arguments{.qkv = heads.data,
                                     .out = out.is_none() ? nullptr : kept(out).data,
                                     .cache = pointer_to<KvCache>(cache),
                                     .lengths = pointer_to<std::int32_t>(lengths),
                                     .firsts = pointer_to<std::int32_t>(firsts),
                                     .frequencies = pointer_to<float>(std::get<0>(rope)),
                                     .rope_scale = std::get<1>(rope),
                                     .q_norm = norm_of(q_norm),
                                     .k_norm = norm_of(k_norm),
                                     .scale = scale,
                                     .softcap = softcap,
                                     .window = window,
                                     .sinks = pointer_to(sinks),
                                     .settled = true};
  launches_.emplace_back(
      [plan = cached_plan<AttentionPlan, StepHash>(problem, options_), arguments](Stream stream) {
        arguments.out != nullptr ? plan.launch(arguments, stream) : plan.append(arguments, stream);
      });
}

void Program::run() const {
  Stream stream = current_stream(options_.device);
  for (const Launch& launch : launches_) launch(stream);
}

void Program::flush() {
  run();
  launches_.clear();
  tensors_.clear();
}

void Program::capture() {
  if (may_capture_)
    launches_ = {captured(options_.device, [all = launches_](Stream stream) {
      for (const Launch& launch : all) launch(stream);
    })};
}

void bind_program(nb::module_& module) {
  const auto arg = nb::arg();
  const auto maybe = nb::arg().none();
  nb::class_<Program>(module, "Program")
      .def(nb::init<nb::handle, const Settings&>())
      .def("linear", &Program::linear, arg, arg, arg, arg, arg, arg, arg, arg, maybe, arg, arg)
      .def("experts", &Program::experts, arg, arg, arg, arg, arg, arg, arg, arg, maybe, arg)
      .def("rms_norm", &Program::rms_norm, arg, arg, arg, maybe, maybe)
      .def("attention", &Program::attention, arg, maybe, arg, arg, arg, maybe, maybe, arg, arg, arg, arg)
      .def("run", &Program::run)
      .def("flush", &Program::flush)
      .def("capture", &Program::capture);
  module.def("sample", sample, arg, maybe, arg, arg, arg, arg, arg);
  // A program that was planned when this was different may have other kernels than it would get now.
  module.def("planning_state", [](nb::handle like) {
    return std::tuple(plan_generation(), gpu::sm_limit_on(current_stream(view(like).device), 0));
  });
}

}  // namespace warpwright::python
