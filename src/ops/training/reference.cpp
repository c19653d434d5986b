#include "ops/training/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <valarray>
#include <vector>

#include "base/stored_numbers.hpp"

namespace warpwright::training {
namespace {

using Row = std::valarray<double>;

DType dtype_of(Element type) {
  if (type == Element::fp32) return DType::fp32;
  return type == Element::bf16 ? DType::bf16 : DType::fp16;
}

// Zeros if the array is absent.
Row read(const Array& array, i64 first, int count) {
  Row row(0.0, count);
  for (int i = 0; i < count && array.data != nullptr; ++i)
    row[i] = load_number(array.data, first + i, dtype_of(array.type));
  return row;
}

void write(const Array& array, i64 first, const Row& row) {
  for (const double value : row)
    store_number(array.data, first++, dtype_of(array.type), static_cast<float>(value));
}

class NormReference {
 public:
  NormReference(const Norm& norm, int width, int parts)
      : norm_(norm),
        width_(width),
        gains_(read(norm.weight, 0, width) + double{norm.offset}),
        partials_(0.0, norm.partials == nullptr ? 0 : i64{parts} * width) {}

  [[nodiscard]] Row normalized(const Row& x) const { return x / rms(x) * gains_; }

  // Also adds to that part of the weight's gradient.
  Row gradient(const Row& x, const Row& dy, i64 part) {
    const Row unit = x / rms(x);
    const Row through = dy * gains_;
    if (norm_.partials != nullptr) partials_[std::slice(part * width_, width_, 1)] += dy * unit;
    return (through - unit * mean(through * unit)) / rms(x);
  }

  void write_partials() const { write({norm_.partials, Element::fp32}, 0, partials_); }

 private:
  [[nodiscard]] double mean(const Row& row) const { return row.sum() / width_; }
  [[nodiscard]] double rms(const Row& x) const { return std::sqrt(mean(x * x) + norm_.eps); }

  Norm norm_;
  int width_;
  Row gains_, partials_;
};

// [-second half, first half].
Row quarter_turn(const Row& x) {
  Row turned = x.cshift(static_cast<int>(x.size() / 2));
  for (std::size_t i = 0; i < x.size() / 2; ++i) turned[i] = -turned[i];
  return turned;
}

Row angles_of(const RopeParams& params, const Array& array, i64 first) {
  const Row given = read(array, first, params.angles);
  Row whole(params.head_size);
  for (int i = 0; i < params.head_size; ++i) whole[i] = given[i % params.angles];
  return whole;
}

// The activation, and its slope.
std::pair<double, double> activated(gemm::Nonlinearity nonlinearity, double x) {
  if (nonlinearity == gemm::Nonlinearity::gelu_tanh) {
    const double scale = std::sqrt(2 / std::numbers::pi);
    const double tanh = std::tanh(scale * (x + 0.044715 * x * x * x));
    return {x / 2 * (1 + tanh),
            (1 + tanh) / 2 + x / 2 * (1 - tanh * tanh) * scale * (1 + 3 * 0.044715 * x * x)};
  }
  const bool clamps = nonlinearity == gemm::Nonlinearity::clamped_silu;
  const bool is_clamped = clamps && x > gemm::kGateLimit;
  const double held = is_clamped ? gemm::kGateLimit : x;
  const double argument = clamps ? 1.702 * held : held;
  const double sigmoid = 1 / (1 + std::exp(-argument));
  return {held * sigmoid, is_clamped ? 0 : sigmoid * (1 + argument * (1 - sigmoid))};
}

// `at(row, column)` gives the matrix.
template <class At>
void write_cast(const Cast& to, i64 rows, i64 columns, At at) {
  constexpr float kLeast = std::numeric_limits<float>::min();
  const i64 height = to.by_tile ? kScaleBlock : 1;
  const i64 blocks = ceil_div<i64>(columns, kScaleBlock);
  for (i64 group = 0; to.values != nullptr && group < ceil_div(rows, height) * blocks; ++group) {
    const auto [band, block] = std::div(group, blocks);
    const auto for_each = [&](auto visit) {
      for (i64 row = band * height; row < std::min((band + 1) * height, rows); ++row) {
        const i64 end = std::min((block + 1) * kScaleBlock, round_up<i64>(columns, kVector));
        for (i64 column = block * kScaleBlock; column < end; ++column)
          visit(column < columns ? at(row, column) : 0, row * to.stride + column);
      }
    };
    float greatest = 0;
    for_each([&](float value, i64) {
      greatest = std::max(greatest, std::isnan(value) ? INFINITY : std::abs(value));
    });
    const float scale = std::isinf(greatest) ? NAN : std::max(greatest / 448, kLeast);
    const float factor = greatest < kLeast ? 0 : 1 / scale;
    to.scales[band * to.scale_row_stride + block * to.scale_k_stride] = scale;
    for_each([&](float value, i64 index) { store_number(to.values, index, DType::e4m3, value * factor); });
  }
}

}  // namespace

void compute_reference(const NormParams& params) {
  const int width = params.width;
  NormReference norm(params.norm, width, params.parts);
  for (i64 row = 0; row < params.rows; ++row) {
    const Row x = read(params.x, row * width, width);
    if (params.dx.data == nullptr) {
      write(params.y, row * width, norm.normalized(x));
      if (params.copy != nullptr) write({params.copy, params.x.type}, row * width, x);
    } else {
      const Row dx = norm.gradient(x, read(params.y, row * width, width), row % params.parts);
      write(params.dx, row * width, dx + read(params.addend, row * width, width));
    }
  }
  norm.write_partials();
}

void compute_reference(const RopeParams& params) {
  const int size = params.head_size;
  const Element type = params.joined.type;
  const i64 all_heads = params.heads[0].count + params.heads[1].count + params.heads[2].count;
  for (int which = 0, before = 0; which < 3; before += params.heads[which++].count) {
    const Heads& heads = params.heads[which];
    const bool rotates = which < 2;
    const bool normalizes = rotates && params.norms[which].weight.data != nullptr;
    NormReference norm(normalizes ? params.norms[which] : Norm{}, size, params.parts);
    for (i64 number = 0; number < i64{params.sequences} * params.length * heads.count; ++number) {
      const auto [token, head] = std::div(number, i64{heads.count});
      const auto [sequence, position] = std::div(token, i64{params.length});
      const i64 joined = (token * all_heads + before + head) * size;
      const i64 apart =
          sequence * heads.sequence_stride + position * heads.token_stride + head * heads.head_stride;
      const i64 angle = sequence * params.angles_stride + position * params.angles;
      const Row cos = angles_of(params, params.cos, angle);
      const Row sin = angles_of(params, params.sin, angle);
      Row x = read(params.joined, joined, size);
      if (params.joined_gradient == nullptr) {
        if (normalizes) x = norm.normalized(x);
        write({heads.data, type}, apart, rotates ? Row(x * cos + quarter_turn(x) * sin) : x);
        continue;
      }
      Row dy = read({heads.data, type}, apart, size);
      if (rotates) dy = Row(dy * cos - quarter_turn(dy * sin));
      write({params.joined_gradient, type}, joined,
            normalizes ? norm.gradient(x, dy, number % params.parts) : dy);
    }
    norm.write_partials();
  }
}

void compute_reference(const GateParams& params) {
  const int width = params.width;
  const Array result{params.y, params.product.type};
  const bool is_gradient = params.product_gradient != nullptr;
  const bool clamps = params.nonlinearity == gemm::Nonlinearity::clamped_silu;
  for (i64 row = 0; row < params.rows; ++row) {
    const double factor = params.factors.data == nullptr ? 1 : read(params.factors, row, 1)[0];
    const Row dy = read(is_gradient ? result : Array{}, row * width, width);
    Row product = read(params.product, 2 * row * width, 2 * width);
    Row y(width);
    for (i64 i = 0; i < width; ++i) {
      double& gate = product[params.interleaved ? 2 * i : i];
      double& up = product[params.interleaved ? 2 * i + 1 : width + i];
      const auto [value, slope] = activated(params.nonlinearity, gate);
      const double limit = gemm::kGateLimit;
      const double by = clamps ? std::clamp(up, -limit, limit) + 1 : up;
      y[i] = value * by;
      gate = dy[i] * factor * by * slope;
      up = clamps && std::abs(up) > limit ? 0 : dy[i] * factor * value;
    }
    if (is_gradient) {
      write({params.product_gradient, result.type}, 2 * row * width, product);
    } else {
      write(result, row * width, y * factor);
    }
    if (params.factors_gradient != nullptr) params.factors_gradient[row] = static_cast<float>((dy * y).sum());
  }
}

void compute_reference(const LossParams& params) {
  const double cap = params.cap;
  for (i64 row = 0; row < params.rows; ++row) {
    const i64 label = params.labels[row];
    Row logits = read(params.logits, row * params.stride, params.width);
    if (params.copy != nullptr)
      write({params.copy, params.logits.type}, row * params.stride,
            label == params.ignored ? Row(0.0, params.width) : logits);
    if (cap != 0) logits = Row(cap * std::tanh(logits / cap));
    Softmax softmax{0, 1};
    double loss = 0;
    Row gradient(0.0, params.width);
    if (label != params.ignored) {
      const bool in_range = label >= 0 && label < params.width;
      const double greatest = logits.max();
      const Row powers = std::exp(logits - greatest);
      const double sum = in_range ? powers.sum() : NAN;
      softmax = {static_cast<float>(greatest), static_cast<float>(sum)};
      loss = greatest - logits[in_range ? label : 0] + std::log(sum);
      gradient = powers / sum;
      if (in_range) gradient[label] -= 1;
      if (cap != 0) gradient *= 1.0 - logits * logits / (cap * cap);
      if (params.gradient != nullptr) gradient *= params.upstream[row * params.upstream_stride];
    }
    if (params.losses != nullptr) {
      params.losses[row] = static_cast<float>(loss);
      params.softmaxes[row] = softmax;
    }
    if (params.gradient != nullptr)
      write({params.gradient, params.logits.type}, row * params.stride, gradient);
  }
}

void compute_reference(const CastParams& params) {
  const int rows = params.ends[2];
  std::vector<u16> numbers(i64{rows} * params.width);
  const Array matrix{numbers.data(), params.type == Element::fp32 ? Element::bf16 : params.type};
  GateParams gate{{params.parts[0], params.type}, matrix.data, {}, rows, params.width, params.nonlinearity};
  if (params.gate_gradient != nullptr) {
    gate.product_gradient = std::exchange(gate.y, const_cast<void*>(params.gate_gradient));
    gate.width /= 2;
  }
  if (params.nonlinearity != gemm::Nonlinearity::none) compute_reference(gate);
  for (i64 row = 0; row < rows && params.nonlinearity == gemm::Nonlinearity::none; ++row) {
    const auto part = std::ranges::upper_bound(params.ends, row) - params.ends;
    const i64 first = (row - (part == 0 ? 0 : params.ends[part - 1])) * params.width;
    write(matrix, row * params.width, read({params.parts[part], params.type}, first, params.width));
  }
  const auto at = [&](i64 row, i64 column) {
    return load_number(matrix.data, row * params.width + column, dtype_of(matrix.type));
  };
  write_cast(params.plain, params.ends[2], params.width, at);
  write_cast(params.transposed, params.width, params.ends[2],
             [&](i64 row, i64 column) { return at(column, row); });
}

void compute_reference(const ScaleParams& params) {
  for (i64 first = 0; first < params.count; first += kVector)
    write({params.to, params.from.type}, first, read(params.from, first, kVector) * double{*params.factor});
}

void compute_reference(const EmbeddingParams& params) {
  for (i64 row = 0; row < params.rows; ++row) {
    Row sums(0.0, params.width);
    for (i64 place = params.starts[row]; place < params.starts[row + 1] && row != params.padding; ++place)
      sums += read(params.dy, params.order[place] * params.width, params.width);
    write(params.gradient, row * params.width, sums);
  }
}

}  // namespace warpwright::training
