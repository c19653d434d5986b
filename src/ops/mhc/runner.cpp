#include "ops/mhc/runner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "gpu/cubin_cache.hpp"
#include "gpu/resources.hpp"
#include "ops/mhc/problem.hpp"
#include "ops/mhc/queue.hpp"

namespace warpwright::mhc {
namespace {

// Stands for every tensor in a dry run, which only asks whether a pointer is null.
void* somewhere() {
  static float place = 0;
  return &place;
}

class DryQueue : public Queue {
 public:
  explicit DryQueue(std::vector<KernelSpec>& kernels) : Queue(somewhere()), kernels_(kernels) {}

  TensorMap map(const gpu::TensorMapSpec& /*spec*/) override { return {}; }
  void fill(void* /*memory*/, unsigned char /*value*/, std::size_t /*bytes*/) override {}
  void launch(const KernelSpec& kernel, const gpu::LaunchShape& /*shape*/,
              const Params& /*params*/) override {
    if (std::ranges::count(kernels_, kernel) == 0) kernels_.push_back(kernel);
  }

 private:
  std::vector<KernelSpec>& kernels_;
};

class StreamQueue : public Queue {
 public:
  using Kernels = std::vector<std::pair<KernelSpec, gpu::Kernel>>;

  StreamQueue(const Kernels& kernels, int sm_limit, void* workspace, Stream stream)
      : Queue(workspace), kernels_(kernels), sm_limit_(sm_limit), stream_(stream) {}

  TensorMap map(const gpu::TensorMapSpec& spec) override { return gpu::encode_tensor_map(spec); }
  void fill(void* memory, unsigned char value, std::size_t bytes) override {
    gpu::set_bytes(memory, value, bytes, stream_);
  }
  void launch(const KernelSpec& kernel, const gpu::LaunchShape& shape, const Params& params) override {
    const auto loaded = std::ranges::find(kernels_, kernel, &Kernels::value_type::first);
    if (loaded == kernels_.end()) throw std::logic_error("the dry run missed " + kernel.source().name);
    std::visit([&](const auto& typed) { launch_within_limit(loaded->second, shape, typed); }, params);
  }

 private:
  template <class Typed>
  void launch_within_limit(const gpu::Kernel& kernel, gpu::LaunchShape shape, const Typed& params) {
    Launch<Typed> whole{params, shape.blocks[0], shape.blocks[1]};
    shape.starts_chain = !shape.dependent;  // each of these kernels lets the next start early
    shape.dependent = sm_limit_ == 0;       // or blocks would wait on the other SMs
    const unsigned most = sm_limit_ > 0 ? sm_limit_ : whole.width;
    if constexpr (requires { params.in.first_slab; }) {
      for (unsigned first = 0; first < whole.width; first += most) {
        whole.params.in.first_slab = static_cast<int>(first);
        shape.blocks[0] = std::min(most, whole.width - first);
        kernel.launch(shape, whole, stream_);
      }
    } else {
      if (sm_limit_ > 0) shape.blocks = {std::min(most, whole.width), 1, 1};
      kernel.launch(shape, whole, stream_);
    }
  }

  const Kernels& kernels_;
  unsigned sm_limit_;
  Stream stream_;
};

}  // namespace

Needs::Needs(const MhcProblem& problem, const Config& config, const gpu::Device& device) {
  MhcArguments arguments;
  for (const Tensor tensor : inputs(problem.op)) {
    member(arguments.in, tensor) = member(arguments.d_in, tensor) = somewhere();
  }
  for (const Tensor tensor : outputs(problem.op)) {
    member(arguments.d_out, tensor) = member(arguments.out, tensor) = somewhere();
  }
  arguments.out.saved = somewhere();
  DryQueue dry(kernels);
  enqueue({problem, config, device, arguments, dry});
  workspace_bytes = dry.used_bytes();
}

std::vector<gpu::KernelSource> Needs::sources(bool is_limited) const {
  std::vector<gpu::KernelSource> found(kernels.size());
  std::ranges::transform(kernels, found.begin(),
                         [&](const KernelSpec& kernel) { return kernel.source(is_limited); });
  return found;
}

void require_hopper(const gpu::Device& device) {
  if (device.is_hopper()) return;
  throw std::runtime_error(
      fmt::format("the mHC kernels need a Hopper GPU (compute capability 9.0), and device {} is {}",
                  device.ordinal, device.name));
}

Runner::Runner(const MhcProblem& problem, const Config& config, gpu::Device device, int sm_limit)
    : problem_(problem), config_(config), device_(std::move(device)), sm_limit_(sm_limit) {
  if (const auto why = why_unfit(config, problem, device_)) {
    throw std::runtime_error(fmt::format("{} cannot run on {}: {}", describe(problem), device_.name, *why));
  }
  const Needs needs(problem, config, device_);
  workspace_bytes_ = needs.workspace_bytes;
  gpu::obtain_cubins(needs.sources(sm_limit > 0));  // in parallel; a failure comes up again below
  for (const KernelSpec& kernel : needs.kernels)
    kernels_.emplace_back(kernel, gpu::Kernel(device_, kernel.source(sm_limit > 0)));
}

void Runner::launch(const MhcArguments& arguments, void* workspace, Stream stream) const {
  StreamQueue queue(kernels_, sm_limit_, workspace, stream);
  enqueue({problem_, config_, device_, arguments, queue});
}

}  // namespace warpwright::mhc
