// Each operator as a sequence of launches.
#include "ops/mhc/launches.hpp"
#include "ops/mhc/problem.hpp"
#include "ops/mhc/queue.hpp"

namespace warpwright::mhc {
namespace {

void pre_mix_forward(const Call& call, const void* x, const void* pre) {
  launch_mix(call, Entry::pre_mix_forward,
             {.x = halves(x), .pre = floats(pre), .row_out = halves(call.arguments.out.u)});
}

// dX goes to `d_x` unless that is null, on top of `given` unless that is null.
void pre_mix_backward(const Call& call, const void* x, const void* pre, const void* given, void* d_x,
                      void* d_pre) {
  const StreamGradient written = given != nullptr ? StreamGradient::add : StreamGradient::store;
  launch_mix(call, Entry::pre_mix_backward,
             {.x = halves(x),
              .y = halves(call.arguments.d_out.u),
              .d_streams = halves(given),
              .pre = floats(pre),
              .streams_out = halves(d_x),
              .d_pre = floats(d_pre)},
             d_x != nullptr ? written : StreamGradient::skip);
}

MixParams post_mix_inputs(const MhcTensors<const void>& in) {
  return {.x = halves(in.x),
          .y = halves(in.y),
          .post = floats(in.post),
          .res = floats(in.res),
          .bias = floats(in.bias)};
}

void post_mix_forward(const Call& call) {
  MixParams params = post_mix_inputs(call.arguments.in);
  params.streams_out = halves(call.arguments.out.x);
  launch_mix(call, Entry::post_mix_forward, params);
}

void post_mix_backward(const Call& call, const void* d_streams) {
  const MhcTensors<void>& d_in = call.arguments.d_in;
  MixParams params = post_mix_inputs(call.arguments.in);
  params.d_streams = halves(d_streams);
  params.streams_out = halves(d_in.x);
  params.row_out = halves(d_in.y);
  params.d_post = floats(d_in.post);
  params.d_res = floats(d_in.res);
  launch_mix(call, Entry::post_mix_backward, params);
}

// project, head and both steps.
void projection_forward(const Call& call) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  const MhcProblem& problem = call.problem;
  void* own_saved = call.queue.scratch(elements(problem, Tensor::saved));
  const Saved saved(problem, out.saved != nullptr ? out.saved : own_saved);

  const bool apart = is_step(problem.op) && !can_fuse(problem);
  if (apart) post_mix_forward(call);
  const Partials partials = launch_slab_forward(call, apart ? out.x : in.x);

  const void* streams = is_step(problem.op) ? out.x : in.x;
  const bool owes_u =
      problem.op == MhcOperator::head || (problem.op == MhcOperator::step && !call.config.exchange);
  launch_gates_forward(call, partials, saved, owes_u && call.config.decode ? streams : nullptr);
  if (owes_u && !call.config.decode) pre_mix_forward(call, streams, saved.pre);
  if (apart && problem.op == MhcOperator::delayed_step) pre_mix_forward(call, streams, in.pre);
}

void step_backward(const Call& call, Sums& sums) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  const MhcProblem& problem = call.problem;
  const bool delayed = problem.op == MhcOperator::delayed_step;
  const float* pre = delayed ? floats(in.pre) : Saved(problem, out.saved).pre;
  void* d_pre = delayed ? d_in.pre : call.queue.scratch(elements(problem, Tensor::pre));
  const float* d_gates = delayed ? floats(d_out.pre) : floats(d_pre);
  if (can_fuse(problem)) {
    // dh depends on dp, a sum over the whole token, so that takes a pass of its own.
    if (!delayed) pre_mix_backward(call, out.x, nullptr, nullptr, nullptr, d_pre);
    launch_slab_backward(call, launch_gates_backward(call, d_gates, pre, sums), in.x, d_out.x, d_in.x, sums);
    return;
  }
  void* gradient = call.queue.scratch(elements(problem, Tensor::x) / 2);
  pre_mix_backward(call, out.x, pre, d_out.x, gradient, d_pre);
  launch_slab_backward(call, launch_gates_backward(call, d_gates, nullptr, sums), out.x, gradient, gradient,
                       sums);
  post_mix_backward(call, gradient);
}

void projection_backward(const Call& call) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  Sums sums;
  if (is_step(call.problem.op)) {
    step_backward(call, sums);
    sums.add_bias(call);
  } else if (call.problem.op == MhcOperator::head) {
    float* d_pre = call.queue.scratch(elements(call.problem, Tensor::pre));
    pre_mix_backward(call, in.x, Saved(call.problem, out.saved).pre, nullptr, d_in.x, d_pre);
    launch_slab_backward(call, launch_gates_backward(call, d_pre, nullptr, sums), in.x, d_in.x, d_in.x, sums);
  } else {
    launch_slab_backward(call, launch_gates_backward(call, floats(d_out.pre), nullptr, sums), in.x, nullptr,
                         d_in.x, sums);
  }
  sums.launch(call);
  launch_norm_weight_backward(call);
}

void forward(const Call& call) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  if (call.problem.op == MhcOperator::pre_mix) {
    pre_mix_forward(call, in.x, in.pre);
  } else if (call.problem.op == MhcOperator::post_mix) {
    post_mix_forward(call);
  } else if (call.problem.op == MhcOperator::expand) {
    launch_mix(call, Entry::expand_forward, {.y = halves(in.y), .streams_out = halves(out.x)});
  } else {
    projection_forward(call);
  }
}

void backward(const Call& call) {
  const auto& [in, out, d_out, d_in, constants] = call.arguments;
  if (call.problem.op == MhcOperator::pre_mix) {
    pre_mix_backward(call, in.x, in.pre, nullptr, d_in.x, d_in.pre);
  } else if (call.problem.op == MhcOperator::post_mix) {
    post_mix_backward(call, d_out.x);
    Sums sums;
    sums.add_bias(call);
    sums.launch(call);
  } else if (call.problem.op == MhcOperator::expand) {
    launch_mix(call, Entry::expand_backward, {.d_streams = halves(d_out.x), .row_out = halves(d_in.y)});
  } else {
    projection_backward(call);
  }
}

// A sum over no tokens is zero.
void clear_parameter_gradients(const Call& call) {
  for (const Tensor tensor : inputs(call.problem.op)) {
    if (is_parameter(tensor) && member(call.arguments.in, tensor) != nullptr) {
      call.queue.fill(member(call.arguments.d_in, tensor), 0, bytes(call.problem, tensor));
    }
  }
}

}  // namespace

void enqueue(const Call& call) {
  if (call.problem.tokens == 0) {
    if (call.problem.backward) clear_parameter_gradients(call);
  } else if (call.problem.op == MhcOperator::sinkhorn) {
    launch_sinkhorn(call);
  } else if (call.problem.backward) {
    backward(call);
  } else {
    forward(call);
  }
}

}  // namespace warpwright::mhc
