#include <algorithm>
#include <cmath>

#include "base/stored_numbers.hpp"
#include "ops/operand.hpp"
#include "ops/training/kernels.hpp"
#include "ops/training/op.hpp"
#include "ops/training/reference.hpp"

namespace warpwright::training {

Testbed::Testbed(const Problem& problem, const gpu::Device& device, measure::Purpose purpose, Stream stream)
    : problem_(problem) {
  constexpr std::array kAdders{&Testbed::add_norm,  &Testbed::add_rope,     &Testbed::add_gate,
                               &Testbed::add_loss,  &Testbed::add_cast,     &Testbed::add_gate_cast,
                               &Testbed::add_scale, &Testbed::add_embedding};
  placed_ = (this->*kAdders.at(static_cast<std::size_t>(problem.pass)))();
  const auto reference = [&](std::byte* block) {
    std::visit([](const auto& params) { compute_reference(params); }, placed_(block));
  };
  start(reference, device, purpose, stream);
}

measure::Candidate Testbed::planned(const PlanOptions& options) {
  return measure::ready_candidate(
      "training", [this, kernels = Kernels(problem_.dtype, options)](int index, Stream stream) {
        std::visit([&](const auto& params) { kernels.launch(params, stream); }, placed_(block(index)));
      });
}

training::Array Testbed::Typed::in(std::byte* block) const {
  return {array.count > 0 ? array.in(block) : nullptr, element_of(dtype)};
}

Testbed::Typed Testbed::input(std::int64_t count, DType dtype, bool wanted, float deviation) {
  return {wanted ? add_normal(count, dtype, deviation) : Array{}, dtype};
}

Testbed::Typed Testbed::output(const char* name, std::int64_t count, DType dtype, bool wanted) {
  if (!wanted) return {};
  const Array array = add_array(count, size_bytes(dtype));
  expect_rounded(name, array, dtype, dtype == DType::fp32 ? 16384 : 2.5F);  // long sums may nearly cancel
  return {array, dtype};
}

Testbed::Typed Testbed::input_or_output(bool is_input, const char* name, std::int64_t count) {
  return is_input ? input(count, problem_.dtype) : output(name, count, problem_.dtype);
}

Testbed::Placed Testbed::add_norm() {
  const Problem& problem = problem_;
  const std::int64_t count = std::int64_t{problem.rows} * problem.width;
  const DType wide = problem.extras ? DType::fp32 : problem.dtype;
  const int parts = ceil_div(problem.rows, 16);
  return [=, x = input(count, wide, true, 3), weight = input(problem.width, wide),
          y = input_or_output(problem.gradient, "y", count), addend = input(count, wide, problem.gradient),
          copy = output("the copy", count, wide, !problem.gradient && problem.extras),
          dx = output("dx", count, wide, problem.gradient),
          partials = output("the weight's gradient", std::int64_t{parts} * problem.width, DType::fp32,
                            problem.gradient)](std::byte* block) {
    const Norm norm{weight.in(block), 0.5F, 1, partials.floats_in(block)};
    return NormParams{x.in(block),      y.in(block),  norm,  problem.rows,       problem.width,
                      addend.in(block), dx.in(block), parts, copy.in(block).data};
  };
}

Testbed::Placed Testbed::add_rope() {
  const Problem& problem = problem_;
  const int size = problem.width;
  const int sequences = problem.rows % 2 == 0 ? 2 : 1;
  const int length = problem.rows / sequences;
  const int angles = problem.extras ? size / 2 : size;
  const int parts = problem.rows * kTestedHeads[1] - 3;
  const std::int64_t for_each_head = std::int64_t{problem.rows} * size;
  std::int64_t count = 0;
  std::array<Typed, 3> apart;
  std::array<Typed, 2> angle, weights, partials;
  for (int i = 0; i < 3; ++i) {
    apart.at(i) = input_or_output(problem.gradient, "q, k or v", for_each_head * kTestedHeads.at(i));
    count += apart.at(i).array.count;
  }
  for (int i = 0; i < 2; ++i) {
    angle.at(i) = input(std::int64_t{problem.rows} * angles, problem.extras ? DType::fp32 : problem.dtype);
    weights.at(i) = input(size, problem.dtype, problem.extras);
    partials.at(i) = output("a norm's gradient", std::int64_t{parts} * size, DType::fp32,
                            problem.extras && problem.gradient);
  }
  return [=, joined = input(count, problem.dtype),
          gradient = output("the gradient", count, problem.dtype, problem.gradient)](std::byte* block) {
    const auto heads = [&](int i) {  // a gradient comes with its heads apart, as attention may give it
      const std::int64_t token = std::int64_t{kTestedHeads.at(i)} * size;
      return Heads{apart.at(i).in(block).data, token * length, problem.gradient ? size : token,
                   std::int64_t{size} * (problem.gradient ? length : 1), kTestedHeads.at(i)};
    };
    const auto norm = [&](int i) {
      return Norm{weights.at(i).in(block), 0.25F, static_cast<float>(i), partials.at(i).floats_in(block)};
    };
    return RopeParams{.joined = joined.in(block),
                      .heads = {heads(0), heads(1), heads(2)},
                      .norms = {norm(0), norm(1)},
                      .cos = angle[0].in(block),
                      .sin = angle[1].in(block),
                      .angles_stride = std::int64_t{length} * angles,
                      .angles = angles,
                      .sequences = sequences,
                      .length = length,
                      .head_size = size,
                      .parts = parts,
                      .joined_gradient = gradient.in(block).data};
  };
}

Testbed::Placed Testbed::add_gate() {
  const Problem& problem = problem_;
  const std::int64_t count = std::int64_t{problem.rows} * problem.width;
  return [=, product = input(2 * count, problem.dtype, true, 4),
          y = input_or_output(problem.gradient, "y", count),
          factors = input(problem.rows, DType::fp32, problem.extras),
          gradient = output("the gradient", 2 * count, problem.dtype, problem.gradient),
          of_factors = output("the factors' gradient", problem.rows, DType::fp32,
                              problem.gradient && problem.extras)](std::byte* block) {
    return GateParams{product.in(block), y.in(block).data,        factors.in(block),
                      problem.rows,      problem.width,           problem.nonlinearity,
                      problem.extras,    gradient.in(block).data, of_factors.floats_in(block)};
  };
}

Testbed::Placed Testbed::add_loss() {
  const Problem& problem = problem_;
  constexpr std::int64_t kIgnored = -100;
  const std::int64_t stride = problem.width + (problem.extras ? 3 : 0);
  const std::int64_t count = problem.rows * stride;
  std::vector<std::int64_t> labels(problem.rows);
  for (std::int64_t row = 0; std::int64_t& label : labels) {
    const std::array kinds{std::int64_t{0}, std::int64_t{problem.width - 1}, row * 7919 % problem.width};
    label = ++row % 10 == 0 ? kIgnored : kinds.at(row % kinds.size());
  }
  // So large that the gradient of an unlikely token is not lost in the tolerance.
  const auto deviation = static_cast<float>(std::min(problem.width, 4096));
  return [=, logits = input(count, problem.dtype, true, 3), given = add_values(labels),
          upstream = input(problem.rows, DType::fp32, true, deviation),
          copy = output("the copy", count, problem.dtype, !problem.gradient && !problem.extras),
          losses = output("the losses", problem.rows, DType::fp32),
          softmaxes = output("the softmaxes", std::int64_t{2} * problem.rows, DType::fp32),
          gradient = output("the gradient", count, problem.dtype, problem.gradient)](std::byte* block) {
    return LossParams{.logits = logits.in(block),
                      .labels = given.in<i64>(block),
                      .ignored = kIgnored,
                      .rows = problem.rows,
                      .width = problem.width,
                      .stride = stride,
                      .cap = problem.extras ? 5.0F : 0.0F,
                      .losses = losses.floats_in(block),
                      .softmaxes = softmaxes.array.in<Softmax>(block),
                      .gradient = gradient.in(block).data,
                      .upstream = upstream.floats_in(block),
                      .upstream_stride = 1,
                      .copy = copy.in(block).data};
  };
}

std::function<Cast(std::byte*)> Testbed::add_cast_result(std::int64_t rows, std::int64_t columns) {
  const auto stride = round_up<std::int64_t>(columns, 16);
  return [=, by_tile = !problem_.gradient, values = add_array(rows * stride, 1),
          scales = add_array(rows * scale_blocks(columns), sizeof(float))](std::byte* block) {
    return Cast{values.in<u8>(block), stride, scales.in<float>(block), 1, rows, by_tile};
  };
}

Testbed::Placed Testbed::add_cast() {
  const Problem& problem = problem_;
  const DType dtype = problem.extras ? DType::fp32 : problem.dtype;
  const int first_rows = problem.extras ? problem.rows / 2 / kVector * kVector : problem.rows;
  return [=, first = input(std::int64_t{first_rows} * problem.width, dtype),
          second = input(std::int64_t{problem.rows - first_rows} * problem.width, dtype, true, 100),
          plain = add_cast_result(problem.rows, problem.width),
          transposed = add_cast_result(problem.width, problem.rows)](std::byte* block) {
    return CastParams{.parts = {first.in(block).data, second.in(block).data},
                      .ends = {first_rows, problem.rows, problem.rows},
                      .width = problem.width,
                      .type = element_of(dtype),
                      .plain = plain(block),
                      .transposed = transposed(block)};
  };
}

Testbed::Placed Testbed::add_gate_cast() {
  const Problem& problem = problem_;
  const std::int64_t half = problem.gradient ? problem.width / 2 : problem.width;
  // The casts are compared bit for bit, so the gates are large enough to make every sigmoid 1.
  std::vector<u16> product(2 * half * problem.rows);
  for (std::int64_t i = 0; i < std::ssize(product); ++i) {
    const auto number = static_cast<float>(i * 7919 % 251) / 16;
    store_number(product.data(), i, problem.dtype, i / half % 2 == 0 ? 64 + number : 7.875F - number);
  }
  return [=, given = add_values(product), dy = input(half * problem.rows, problem.dtype, problem.gradient),
          plain = add_cast_result(problem.rows, problem.width),
          transposed = add_cast_result(problem.width, problem.rows)](std::byte* block) {
    return CastParams{.parts = {given.in(block)},
                      .ends = {problem.rows, problem.rows, problem.rows},
                      .width = problem.width,
                      .type = element_of(problem.dtype),
                      .plain = plain(block),
                      .transposed = transposed(block),
                      .nonlinearity = problem.nonlinearity,
                      .gate_gradient = dy.in(block).data};
  };
}

Testbed::Placed Testbed::add_scale() {
  const std::int64_t count = std::int64_t{problem_.rows} * problem_.width;
  return [=, from = input(count, problem_.dtype), to = output("the copy", count, problem_.dtype),
          factor = input(1, DType::fp32)](std::byte* block) {
    return ScaleParams{from.in(block), to.in(block).data, factor.floats_in(block), count};
  };
}

Testbed::Placed Testbed::add_embedding() {
  const Problem& problem = problem_;
  const DType dtype = problem.extras ? DType::fp32 : problem.dtype;
  const std::int64_t rows = problem.rows;  // and as many tokens, of which the last rows have the most
  std::vector<std::int64_t> order(rows);
  std::vector<std::int64_t> starts(rows + 1, rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    order[row] = row * 7919 % rows;
    starts[row] = std::llround(std::pow(rows, static_cast<double>(row) / static_cast<double>(rows))) - 1;
  }
  return [=, dy = input(rows * problem.width, dtype), sorted = add_values(order), runs = add_values(starts),
          gradient = output("the gradient", rows * problem.width, dtype)](std::byte* block) {
    return EmbeddingParams{
        dy.in(block), gradient.in(block), sorted.in<i64>(block),         runs.in<i64>(block),
        problem.rows, problem.width,      problem.extras ? rows - 2 : -1};
  };
}

}  // namespace warpwright::training
