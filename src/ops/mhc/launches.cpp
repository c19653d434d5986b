#include "ops/mhc/launches.hpp"

#include <algorithm>
#include <bit>

#include "kernels/ptx/policy.hpp"
#include "ops/mhc/problem.hpp"

namespace warpwright::mhc {
namespace {

u64 load_policy(const Config& config) { return config.evict_first ? ptx::kEvictFirst : ptx::kEvictNormal; }

unsigned blocks_for(std::int64_t items, std::int64_t each) {
  return static_cast<unsigned>(ceil_div(items, each));
}

Constants constants_of(const Call& call) {
  const MhcConstants& given = call.arguments.constants;
  return {given.norm_eps, given.pre_eps, given.sinkhorn_eps, given.post_multiplier, given.iterations};
}

GatesConfig gates_config(const Call& call) {
  // Only the blocks that mix see the streams' type.
  const bool decode = call.config.decode && !call.problem.backward;
  const bool mixes = decode ? call.problem.op != MhcOperator::project : call.config.exchange;
  return {mixes ? element_of(call.problem) : Element::bf16, call.problem.streams, gate_count(call.problem),
          is_step(call.problem.op), decode ? 2 : kForwardTokens};
}

// One slab kernel's view of a call.
struct SlabCall {
  const Call& call;
  SlabLaunch launch = slab_launch(call.problem, call.config, call.device);

  [[nodiscard]] TensorMap map(const void* base, int streams) const {
    const std::int64_t row_bytes = std::int64_t{2} * launch.columns;
    return call.queue.map(
        {.base = base,
         .sizes = {launch.columns, call.problem.tokens, streams},
         .stride_bytes = {streams * row_bytes, row_bytes},
         .box = {kBoxColumns, call.problem.backward ? kBackwardTokens : kForwardTokens, streams}});
  }
  [[nodiscard]] TensorMap streams(const void* base) const { return map(base, launch.kernel.streams); }
  [[nodiscard]] TensorMap row(const void* base) const { return map(base, 1); }

  [[nodiscard]] SlabInputs inputs() const {
    const auto& in = call.arguments.in;
    return {floats(in.weight),
            floats(in.norm_weight),
            floats(in.bias),
            static_cast<int>(call.problem.tokens),
            launch.columns,
            call.config.boxes,
            0,
            launch.slabs,
            load_policy(call.config)};
  }

  // Absent unless the config has one.
  [[nodiscard]] Exchange new_exchange() const {
    if (!call.config.exchange) return {};
    const i64 entries = i64{launch.tiles} * launch.slabs * kForwardTokens;
    const i64 sums = entries * call.problem.streams;
    const i64 words = sums + entries + 4;
    float* memory = call.queue.scratch(words);
    return {memory, memory + sums, reinterpret_cast<u32*>(memory + sums + entries), words};
  }

  void run(Entry entry, const Queue::Params& params) const {
    call.queue.launch(
        {entry, launch.kernel},
        {.blocks = {static_cast<unsigned>(launch.slabs), static_cast<unsigned>(launch.groups), 1},
         .threads = launch.threads,
         .smem_bytes = launch.smem_bytes,
         // It reads all but the exchange and the records at once, so only their kernels may still be running.
         .dependent = call.config.exchange || call.problem.backward},
        params);
  }
};

}  // namespace

void launch_mix(const Call& call, Entry entry, MixParams params, StreamGradient gradient) {
  const MhcProblem& problem = call.problem;
  const bool block_a_token = entry == Entry::pre_mix_backward || entry == Entry::post_mix_backward;
  params.hidden = static_cast<int>(problem.hidden);
  params.blocks_per_token = block_a_token ? 1 : blocks_for(problem.hidden / 8, call.config.threads);
  params.load_policy = load_policy(call.config);
  call.queue.launch({entry, MixConfig{element_of(problem), problem.streams, gradient}},
                    {.blocks = {static_cast<unsigned>(problem.tokens) * params.blocks_per_token, 1, 1},
                     .threads = call.config.threads},
                    params);
}

void launch_sinkhorn(const Call& call) {
  const MhcArguments& arguments = call.arguments;
  const bool backward = call.problem.backward;
  call.queue.launch({backward ? Entry::sinkhorn_backward : Entry::sinkhorn_forward, call.problem.streams},
                    {.blocks = {blocks_for(call.problem.tokens, kWarpTokens), 1, 1}, .threads = kWarpTokens},
                    SinkhornParams{floats(arguments.in.logits), floats(arguments.d_out.res),
                                   floats(backward ? arguments.d_in.logits : arguments.out.res),
                                   call.problem.tokens, constants_of(call)});
}

Saved::Saved(const MhcProblem& problem, void* memory)
    : pre(floats(memory)), sums(pre + problem.tokens * problem.streams) {}

Partials launch_slab_forward(const Call& call, const void* x) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  const SlabCall slab{call};
  const std::int64_t pieces = std::int64_t{slab.launch.tiles} * slab.launch.slabs;
  SlabForwardParams params{.x = slab.streams(x),
                           .in = slab.inputs(),
                           .flat_x = halves(x),
                           .flat_y = halves(in.y),
                           .pre = floats(in.pre),
                           .post = floats(in.post),
                           .res = floats(in.res),
                           .alpha = floats(in.alpha),
                           .beta = floats(in.beta),
                           .u = halves(out.u),
                           .partials = call.queue.scratch(pieces * slab.launch.kernel.partial_floats()),
                           .exchange = slab.new_exchange(),
                           .constants = constants_of(call)};
  if (slab.launch.kernel.mixes()) {
    params.y = slab.row(in.y);
    params.x_out = slab.streams(out.x);
  }
  if (call.config.exchange) {
    call.queue.launch(
        KernelSpec(Entry::clear_exchange),
        {.blocks = {static_cast<unsigned>(call.device.sm_count), 1, 1}, .threads = kClearingThreads},
        params.exchange);
  }
  slab.run(Entry::slab_forward, params);
  return {params.partials, params.exchange};
}

void launch_gates_forward(const Call& call, const Partials& partials, const Saved& saved, const void* mixed) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  const MhcProblem& problem = call.problem;
  const GatesConfig config = gates_config(call);
  const bool gives_pre = problem.op == MhcOperator::project || problem.op == MhcOperator::delayed_step;
  const unsigned token_blocks = blocks_for(problem.tokens, config.tokens);
  // Each mixing block repeats the sums, so there are only as many as fill the GPU twice.
  const unsigned mixing_blocks =
      mixed == nullptr ? 0
                       : std::min(blocks_for(problem.hidden / 8, kGatesThreads / config.tokens),
                                  blocks_for(std::int64_t{2} * call.device.sm_count, token_blocks));
  call.queue.launch(
      {Entry::gates_forward, config},
      {.blocks = {token_blocks, 1 + mixing_blocks, 1}, .threads = kGatesThreads, .dependent = true},
      GatesParams{.partials = partials.sums,
                  .alpha = floats(in.alpha),
                  .beta = floats(in.beta),
                  .pre = gives_pre ? floats(out.pre) : nullptr,
                  .post = floats(out.post),
                  .matrix = floats(config.sinkhorn ? out.res : out.logits),
                  .saved = saved.sums,
                  .saved_pre = saved.pre,
                  .x = halves(call.config.exchange ? out.x : mixed),
                  .u = halves(out.u),
                  .tokens = problem.tokens,
                  .hidden = static_cast<int>(problem.hidden),
                  .slabs = slab_launch(problem, call.config, call.device).slabs,
                  .constants = constants_of(call),
                  .exchange = partials.exchange});
}

void Sums::add(const float* parts, int part_count, std::int64_t stride, void* out, std::int64_t count) {
  // A thread takes about eight parts: two rounds of loads.
  const auto ways = static_cast<int>(std::min(std::bit_ceil(blocks_for(part_count, 8)), 32U));
  const unsigned blocks = blocks_for(count, std::int64_t{kSumsPerThread} * kSumThreads / ways);
  params_.jobs[jobs_++] = {parts, floats(out), count, stride, part_count, ways, blocks};
}

void Sums::add_bias(const Call& call) {
  if (call.arguments.in.bias == nullptr) return;
  const MhcProblem& problem = call.problem;
  const unsigned column_blocks = blocks_for(problem.hidden / 8, kSumThreads);
  const unsigned parts = std::min(blocks_for(problem.tokens, 8),
                                  blocks_for(std::int64_t{4} * call.device.sm_count, column_blocks));
  float* partial = call.queue.scratch(parts * problem.hidden);
  call.queue.launch({Entry::sum_tokens, element_of(problem)},
                    {.blocks = {column_blocks, parts, 1}, .threads = kSumThreads, .dependent = true},
                    TokenSumParams{halves(call.arguments.d_in.y), partial, problem.tokens,
                                   static_cast<int>(problem.hidden)});
  add(partial, static_cast<int>(parts), problem.hidden, call.arguments.d_in.bias, problem.hidden);
}

void Sums::launch(const Call& call) const {
  unsigned blocks = 0;
  for (const SumJob& job : params_.jobs) blocks += job.blocks;
  if (blocks > 0)
    call.queue.launch(KernelSpec(Entry::sum_parts),
                      {.blocks = {blocks, 1, 1}, .threads = kSumThreads, .dependent = true}, params_);
}

const float* launch_gates_backward(const Call& call, const float* d_pre, const float* pre, Sums& sums) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  const MhcProblem& problem = call.problem;
  const GatesConfig config = gates_config(call);
  const SlabConfig slab = slab_launch(problem, call.config, call.device).kernel;
  const unsigned blocks = blocks_for(problem.tokens, kWarpTokens);
  const int stride = config.rows + 3;
  const GatesBackwardParams params{
      .saved = Saved(problem, out.saved).sums,
      .alpha = floats(in.alpha),
      .beta = floats(in.beta),
      .d_pre = d_pre,
      .d_post = floats(d_out.post),
      .d_matrix = floats(config.sinkhorn ? d_out.res : d_out.logits),
      .pre = pre,
      .post = slab.mixes() ? floats(in.post) : nullptr,
      .res = floats(in.res),
      .records = call.queue.scratch(std::int64_t{blocks} * kWarpTokens * slab.record().floats()),
      .sums = call.queue.scratch(std::int64_t{blocks} * stride),
      .tokens = problem.tokens,
      .hidden = static_cast<int>(problem.hidden),
      .constants = constants_of(call)};
  call.queue.launch({Entry::gates_backward, config},
                    {.blocks = {blocks, 1, 1}, .threads = kWarpTokens, .dependent = true}, params);
  sums.add(params.sums, static_cast<int>(blocks), stride, d_in.beta, config.rows);
  sums.add(params.sums + config.rows, static_cast<int>(blocks), stride, d_in.alpha,
           elements(problem, Tensor::alpha));
  return params.records;
}

void launch_slab_backward(const Call& call, const float* records, const void* x, const void* given, void* d_x,
                          Sums& sums) {
  const MhcArguments& arguments = call.arguments;
  const SlabCall slab{call};
  const auto parts_of = [&](Tensor tensor, int parts) {
    const std::int64_t count = elements(call.problem, tensor);
    float* out = floats(member(arguments.d_in, tensor));
    if (parts == 1) return out;
    float* partial = call.queue.scratch(parts * count);
    sums.add(partial, parts, count, out, count);
    return partial;
  };
  SlabBackwardParams params{
      .x = slab.streams(x), .d_x = slab.streams(d_x), .in = slab.inputs(), .records = records};
  if (slab.launch.kernel.mode != SlabMode::project) params.d_streams = slab.streams(given);
  if (slab.launch.kernel.mixes()) {
    params.y = slab.row(arguments.in.y);
    params.d_u = slab.row(arguments.d_out.u);
    params.d_y = slab.row(arguments.d_in.y);
    params.d_res = parts_of(Tensor::res, slab.launch.slabs);
    params.d_post = parts_of(Tensor::post, slab.launch.slabs);
  }
  if (slab.launch.kernel.mode == SlabMode::delayed) params.d_pre = parts_of(Tensor::pre, slab.launch.slabs);
  params.d_weight = parts_of(Tensor::weight, slab.launch.groups);
  slab.run(Entry::slab_backward, params);
}

void launch_norm_weight_backward(const Call& call) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  if (in.norm_weight == nullptr) return;
  const std::int64_t width = elements(call.problem, Tensor::norm_weight);
  call.queue.launch(
      KernelSpec(Entry::split_norm_weight),
      {.blocks = {blocks_for(width, kSumThreads), 1, 1}, .threads = kSumThreads, .dependent = true},
      NormWeightParams{floats(in.weight), floats(in.norm_weight), floats(d_in.weight),
                       floats(d_in.norm_weight), width, gate_count(call.problem)});
}

}  // namespace warpwright::mhc
