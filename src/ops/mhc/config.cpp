#include "ops/mhc/config.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/mhc/problem.hpp"

namespace warpwright::mhc {
namespace {

// Up to here X' stays in the L2 between two launches, and launches cost more than traffic.
constexpr std::int64_t kDecodeTokens = 512;
constexpr std::int64_t kMostDecodeTokens = 2048;  // worth timing

SlabMode slab_mode(const MhcProblem& problem, const Config& config) {
  if (!is_step(problem.op) || !can_fuse(problem)) {
    const bool adds = problem.backward && problem.op != MhcOperator::project;
    return adds ? SlabMode::project_add : SlabMode::project;
  }
  if (problem.op == MhcOperator::delayed_step) return SlabMode::delayed;
  return problem.backward || config.exchange ? SlabMode::step : SlabMode::post_mix;
}

bool may_exchange(const MhcProblem& problem) {
  return problem.op == MhcOperator::step && !problem.backward && can_fuse(problem);
}

// Whether the operator launches a kernel that streams through whole tokens.
bool streams_tokens(const MhcProblem& problem) {
  if (problem.op == MhcOperator::sinkhorn || problem.op == MhcOperator::project) return false;
  return !is_step(problem.op) || !can_fuse(problem) || (problem.op == MhcOperator::step && problem.backward);
}

// More loads in flight than cover the latency only scatter the memory's accesses, and are slower. These sizes
// were the fastest on an H200.
Config with_usual_stages(Config config, const MhcProblem& problem, const gpu::Device& device) {
  const SlabConfig kernel = slab_launch(problem, config, device).kernel;
  const int projection_bytes = problem.backward ? 64 << 10 : 96 << 10;
  const int pipeline_bytes = kernel.mixes() ? 160 << 10 : projection_bytes;
  const int box_bytes = problem.backward ? kernel.backward_box_bytes() : kernel.forward_box_bytes();
  config.stages = std::clamp(pipeline_bytes / (kMostBoxes * box_bytes), 3, kMostStages);
  return config;
}

// Two tiles are on their way while `lag` wait for their gates.
Config with_exchange(Config config, int lag) {
  config.exchange = config.evict_first = true;
  config.decode = false;
  config.lag = lag;
  config.stages = lag + 2;
  return config;
}

}  // namespace

Element element_of(const MhcProblem& problem) {
  return problem.dtype == DType::bf16 ? Element::bf16 : Element::fp16;
}

SlabLaunch slab_launch(const MhcProblem& problem, const Config& config, const gpu::Device& device) {
  const int streams = can_fuse(problem) ? problem.streams : 1;
  SlabLaunch launch{.kernel = {element_of(problem), streams, gate_count(problem), slab_mode(problem, config),
                               config.stages, config.lag}};
  launch.columns = static_cast<int>(problem.hidden * problem.streams / streams);
  launch.tiles =
      ceil_div(static_cast<int>(problem.tokens), problem.backward ? kBackwardTokens : kForwardTokens);
  launch.slabs = ceil_div(launch.columns, config.boxes * kBoxColumns);
  launch.groups = std::max(1, std::min(device.sm_count / launch.slabs, launch.tiles));
  launch.threads = problem.backward ? SlabConfig::backward_threads() : launch.kernel.forward_threads();
  launch.smem_bytes =
      problem.backward ? launch.kernel.backward_smem_bytes() : launch.kernel.forward_smem_bytes();
  return launch;
}

std::optional<std::string> why_unfit(const Config& config, const MhcProblem& problem,
                                     const gpu::Device& device) {
  if (config.threads != 128 && config.threads != kMostMixThreads) {
    return fmt::format("a block has 128 or {} threads, not {}", kMostMixThreads, config.threads);
  }
  if (!projects(problem.op)) return std::nullopt;
  if (config.boxes < 1 || config.boxes > kMostBoxes) {
    return fmt::format("a slab has 1 to {} boxes, not {}", kMostBoxes, config.boxes);
  }
  if (config.lag < 1 || config.lag >= config.stages || config.stages > kMostStages) {
    return fmt::format("a lag of {} with {} stages is outside 1 <= lag < stages <= {}", config.lag,
                       config.stages, kMostStages);
  }
  const SlabLaunch launch = slab_launch(problem, config, device);
  if (launch.smem_bytes > device.smem_bytes) {
    return fmt::format("{} stages need {} bytes of shared memory, and this GPU allows {}", config.stages,
                       launch.smem_bytes, device.smem_bytes);
  }
  if (config.exchange && !may_exchange(problem)) return "only a fused forward step exchanges sums";
  if (config.exchange && config.decode) return "a step that exchanges sums has no decode form";
  if (config.exchange && launch.slabs > device.sm_count) {
    return fmt::format("{} slabs cannot wait for each other on {} SMs", launch.slabs, device.sm_count);
  }
  return std::nullopt;
}

Config default_config(const MhcProblem& problem, const gpu::Device& device, bool batch_invariant) {
  Config config{.threads = problem.backward ? kMostMixThreads : 128,
                .evict_first = !problem.backward && problem.op == MhcOperator::project};
  if (!projects(problem.op)) return config;
  const bool few = !batch_invariant && problem.tokens <= kDecodeTokens;
  config.decode = few && !problem.backward;
  config.exchange =
      !few && may_exchange(problem) && slab_launch(problem, config, device).slabs <= device.sm_count;
  if (config.exchange) return with_exchange(config, 3);
  // Narrower slabs spread the reading of W, as long as every tile still gets blocks of its own.
  while (few && config.boxes > 1) {
    Config narrower = config;
    --narrower.boxes;
    const SlabLaunch launch = slab_launch(problem, narrower, device);
    if (launch.slabs * launch.tiles > device.sm_count) break;
    config = narrower;
  }
  return with_usual_stages(config, problem, device);
}

std::vector<Config> candidates(const MhcProblem& problem, const gpu::Device& device) {
  std::vector<Config> found{default_config(problem, device)};
  // Adds a changed copy of each config so far.
  const auto vary = [&](const std::vector<int>& values, const auto& change) {
    for (const Config& base : std::vector(found)) {
      for (const int value : values) {
        Config config = base;
        change(config, value);
        if (!why_unfit(config, problem, device) && std::ranges::count(found, config) == 0)
          found.push_back(config);
      }
    }
  };
  if (problem.op == MhcOperator::sinkhorn) return found;
  if (streams_tokens(problem))
    vary({128, kMostMixThreads}, [](Config& config, int threads) { config.threads = threads; });
  if (may_exchange(problem)) {
    vary({0, 2, 3}, [&](Config& config, int lag) {
      config = lag > 0
                   ? with_exchange(config, lag)
                   : with_usual_stages({.boxes = config.boxes, .decode = problem.tokens <= kMostDecodeTokens},
                                       problem, device);
    });
  }
  vary({0, 1}, [](Config& config, int evict_first) { config.evict_first = evict_first == 1; });
  if (!projects(problem.op)) return found;

  const bool short_call = problem.tokens <= kMostDecodeTokens;
  vary(short_call ? std::vector{1, 2, 3, 4} : std::vector{3},
       [](Config& config, int boxes) { config.boxes = boxes; });
  if (may_exchange(problem)) return found;
  if (short_call && !problem.backward) {
    vary({0, 1}, [](Config& config, int decode) { config.decode = decode == 1; });
  }
  if (!short_call) vary({-1, 1}, [](Config& config, int more) { config.stages += more; });
  return found;
}

std::string describe(const Config& config, const MhcProblem& problem) {
  if (problem.op == MhcOperator::sinkhorn) return "a thread a token";
  std::vector<std::string> parts;
  if (projects(problem.op)) {
    parts.push_back(fmt::format("slab {}, {} stages", config.boxes * kBoxColumns, config.stages));
    if (config.exchange) parts.push_back(fmt::format("exchange with lag {}", config.lag));
    if (config.decode) parts.emplace_back("decode");
  }
  if (streams_tokens(problem)) parts.push_back(fmt::format("{} threads", config.threads));
  if (config.evict_first) parts.emplace_back("evict first");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace warpwright::mhc
