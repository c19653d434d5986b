// The passes of a training step. The Python side has made the outputs, and copied what was not packed.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <limits>
#include <numeric>

#include "matrices.hpp"
#include "ops/checks.hpp"
#include "ops/moe/problem.hpp"
#include "ops/operand.hpp"
#include "ops/training/kernels.hpp"
#include "plan_cache.hpp"
#include "tensor.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

// The weight or None, eps, the offset, and the parts of the weight's gradient or None.
using NormTuple = std::tuple<nb::object, float, float, nb::object>;

// The values, their scales, and whether a scale covers a tile.
using CastTuple = std::optional<std::tuple<nb::object, nb::object, bool>>;

void require_fit(bool fits) {
  if (!fits) throw std::invalid_argument("the tensors of a fused training pass do not fit each other");
}

int count_of(Sizes sizes) {
  const auto count = std::accumulate(sizes.begin(), sizes.end(), i64{1}, std::multiplies());
  ops::require_within("the number of rows or columns", count, 0, std::numeric_limits<int>::max());
  return static_cast<int>(count);
}

// Reads the tensors of one launch, whose first gives the device, the type and the rows.
class PassTensors {
 public:
  explicit PassTensors(nb::handle first) : first_(view(first)) { require_fit(!first_.shape.empty()); }

  [[nodiscard]] Sizes shape() const { return first_.shape; }
  [[nodiscard]] int rows() const { return count_of(shape().first(shape().size() - 1)); }
  [[nodiscard]] int width() const { return count_of(shape().last(1)); }

  // Of bf16, fp16 or fp32, or None.
  [[nodiscard]] training::Array any(nb::handle tensor, i64 count) const {
    if (tensor.is_none()) return {};
    const TensorView found = packed(tensor, count);
    require_fit(found.dtype && size_bytes(*found.dtype) > 1);
    return {found.data, element_of(*found.dtype)};
  }

  // Of the first tensor's 16-bit type, or None.
  [[nodiscard]] training::Array alike(nb::handle tensor, i64 count) const {
    const training::Array array = any(tensor, count);
    require_fit(tensor.is_none() || (view(tensor).dtype == first_.dtype && array.type != Element::fp32));
    return array;
  }

  // A matrix of the first tensor's shape and 16-bit type, and the stride of its rows, which may have gaps.
  [[nodiscard]] std::pair<training::Array, i64> spaced(nb::handle tensor) const {
    const TensorView found = view(tensor);
    require_fit(found.device == first_.device && found.dtype == first_.dtype &&
                size_bytes(found.dtype.value()) == 2 && found.shape.size() == 2 &&
                std::ranges::equal(found.shape, shape()));
    const auto strides = row_major(*as_matrices(found.shape, found.strides, 1));
    require_fit(strides.has_value());
    ops::require_aligned("the logits", found.data, 16, rows() == 0);
    return {{found.data, element_of(*found.dtype)}, strides->row.value_or(width())};
  }

  [[nodiscard]] float* floats(nb::handle tensor, i64 count) const {
    const training::Array array = any(tensor, count);
    require_fit(tensor.is_none() || array.type == Element::fp32);
    return static_cast<float*>(array.data);
  }

  [[nodiscard]] const i64* indices(nb::handle tensor, i64 count) const {
    const TensorView found = packed(tensor, count);
    require_fit(found.is_int64);
    return static_cast<const i64*>(found.data);
  }

  [[nodiscard]] training::Norm norm(const NormTuple& given, int width, int parts) const {
    const auto& [weight, eps, offset, partials] = given;
    return {any(weight, width), eps, offset, floats(partials, i64{parts} * width)};
  }

  // Shaped like the first tensor, but for the number of heads.
  [[nodiscard]] training::Heads heads(nb::handle tensor) const {
    const TensorView found = view(tensor);
    require_fit(found.device == first_.device && found.dtype == first_.dtype && found.shape.size() == 4);
    ops::require_aligned("q, k or v", found.data, 16);
    for (const int axis : {0, 1, 3}) require_fit(found.shape[axis] == shape()[axis]);
    for (const int axis : {0, 1, 2})
      require_fit(found.shape[axis] == 1 || found.strides[axis] % training::kVector == 0);
    require_fit(found.strides[3] == 1);
    return {found.data, found.strides[0], found.strides[1], found.strides[2],
            count_of(found.shape.subspan(2, 1))};
  }

  [[nodiscard]] training::Cast cast(const CastTuple& given, i64 rows, i64 columns) const {
    if (!given) return {};
    const bool by_tile = std::get<bool>(*given);
    const TensorView values = view(std::get<0>(*given));
    const TensorView scales = view(std::get<1>(*given));
    const std::array blocks{by_tile ? scale_blocks(rows) : rows, scale_blocks(columns)};
    require_fit(values.device == first_.device && values.dtype == DType::e4m3 &&
                std::ranges::equal(values.shape, std::array{rows, columns}) &&
                (rows == 1 || values.strides[0] % training::kVector == 0));
    require_fit(scales.device == first_.device && scales.dtype == DType::fp32 &&
                std::ranges::equal(scales.shape, blocks));
    return {static_cast<u8*>(values.data),
            values.strides[0],
            static_cast<float*>(scales.data),
            scales.strides[0],
            scales.strides[1],
            by_tile};
  }

  template <class Params>
  void launch(const Params& params) const {
    if (rows() == 0) return;
    const DType dtype = first_.dtype == DType::fp16 ? DType::fp16 : DType::bf16;
    cached_plan<training::Kernels, std::hash<DType>>(dtype, {.device = first_.device})
        .launch(params, current_stream(first_.device));
  }

 private:
  [[nodiscard]] TensorView packed(nb::handle tensor, i64 count) const {
    const TensorView found = view(tensor);
    const auto all = merge(found.shape, found.strides);
    require_fit(found.device == first_.device && all && all->size == count &&
                (count <= 1 || all->stride == 1));
    ops::require_aligned("a tensor of a fused training pass", found.data, 16, count == 0);
    return found;
  }

  TensorView first_;
};

void run_norm(nb::handle x, const NormTuple& norm, nb::handle y, nb::handle addend, nb::handle dx, int parts,
              nb::handle copy) {
  const PassTensors tensors(x);
  require_fit(copy.is_none() || view(copy).dtype == view(x).dtype);
  const int rows = tensors.rows();
  const int width = tensors.width();
  const i64 count = i64{rows} * width;
  require_fit(width > 0 && width % training::kVector == 0 && width <= training::kMostNormWidth && parts > 0);
  tensors.launch(training::NormParams{
      tensors.any(x, count), tensors.any(y, count), tensors.norm(norm, width, parts), rows, width,
      tensors.any(addend, count), tensors.any(dx, count), parts, tensors.any(copy, count).data});
}

void run_rope(nb::handle joined, const std::array<nb::object, 3>& apart,
              const std::array<NormTuple, 2>& norms, nb::handle cos, nb::handle sin,
              nb::handle joined_gradient, int parts) {
  const PassTensors tensors(apart[0]);
  const Sizes of_angles = view(cos).shape;
  require_fit(tensors.shape().size() == 4 && of_angles.size() == 3 && parts > 0);
  const int size = tensors.width();
  const int angles = count_of(of_angles.last(1));
  training::RopeParams params{
      .heads = {tensors.heads(apart[0]), tensors.heads(apart[1]), tensors.heads(apart[2])},
      .norms = {tensors.norm(norms[0], size, parts), tensors.norm(norms[1], size, parts)},
      .angles = angles,
      .sequences = count_of(tensors.shape().first(1)),
      .length = count_of(tensors.shape().subspan(1, 1)),
      .head_size = size,
      .parts = parts};
  require_fit(std::has_single_bit(static_cast<unsigned>(size)) && size >= training::kLeastHeadSize &&
              size <= training::kMostHeadSize && (angles == size || angles == size / 2));
  const i64 for_each_sequence = i64{params.length} * angles;
  const bool shared = of_angles[0] == 1;
  params.angles_stride = shared ? 0 : for_each_sequence;
  params.cos = tensors.any(cos, for_each_sequence * (shared ? 1 : params.sequences));
  params.sin = tensors.any(sin, for_each_sequence * (shared ? 1 : params.sequences));
  const i64 all_heads = params.heads[0].count + params.heads[1].count + params.heads[2].count;
  const i64 count = i64{count_of(std::array<i64, 3>{params.sequences, params.length, all_heads})} * size;
  params.joined = {tensors.alike(joined, count).data, element_of(view(apart[0]).dtype.value())};
  params.joined_gradient = tensors.alike(joined_gradient, count).data;
  tensors.launch(params);
}

void run_gate(nb::handle product, nb::handle y, nb::handle factors, std::string_view activation,
              bool interleaved, nb::handle product_gradient, nb::handle factors_gradient) {
  const PassTensors tensors(y);
  const int rows = tensors.rows();
  const int width = tensors.width();
  const i64 count = i64{rows} * width;
  require_fit(width > 0 && width % training::kVector == 0);
  tensors.launch(training::GateParams{
      tensors.alike(product, 2 * count), tensors.alike(y, count).data, tensors.any(factors, rows), rows,
      width, moe::nonlinearity_of(parse_activation(activation)), interleaved,
      tensors.alike(product_gradient, 2 * count).data, tensors.floats(factors_gradient, rows)});
}

void run_loss(nb::handle logits, nb::handle labels, i64 ignored, float cap, nb::handle losses,
              nb::handle softmaxes, nb::handle gradient, nb::handle upstream, nb::handle copy) {
  const PassTensors tensors(logits);
  const int rows = tensors.rows();
  const auto [from, stride] = tensors.spaced(logits);
  const auto [to, its_stride] = tensors.spaced(gradient.is_none() ? logits : gradient);
  require_fit(stride == its_stride && (copy.is_none() || (stride == tensors.width() && cap == 0)));
  require_fit(tensors.width() > 0 && (gradient.is_none() || !upstream.is_none()));
  const bool shared = upstream.is_none() || view(upstream).shape.empty();
  tensors.launch(training::LossParams{
      from, tensors.indices(labels, rows), ignored, rows, tensors.width(), stride, cap,
      tensors.floats(losses, rows),
      reinterpret_cast<training::Softmax*>(tensors.floats(softmaxes, 2 * i64{rows})),
      gradient.is_none() ? nullptr : to.data, tensors.floats(upstream, shared ? 1 : rows), shared ? 0 : 1,
      tensors.alike(copy, i64{rows} * tensors.width()).data});
}

void run_cast(const std::vector<nb::object>& parts, const CastTuple& plain, const CastTuple& transposed) {
  require_fit(!parts.empty() && parts.size() <= 3);
  const PassTensors tensors(parts[0]);
  training::CastParams params{.width = tensors.width(), .type = element_of(view(parts[0]).dtype.value())};
  require_fit(params.width > 0 && params.width % training::kVector == 0);
  i64 rows = 0;
  for (std::size_t part = 0; part < 3; ++part) {
    if (part < parts.size()) {
      const int more = PassTensors(parts[part]).rows();
      const training::Array array = tensors.any(parts[part], i64{more} * params.width);
      require_fit(array.type == params.type && rows % training::kVector == 0);
      params.parts[part] = array.data;
      rows += more;
    }
    params.ends[part] = count_of({&rows, 1});
  }
  params.plain = tensors.cast(plain, rows, params.width);
  params.transposed = tensors.cast(transposed, params.width, rows);
  tensors.launch(params);
}

void run_gate_cast(nb::handle product, std::string_view activation, nb::handle gradient,
                   const CastTuple& plain, const CastTuple& transposed) {
  const PassTensors tensors(product);
  const int rows = tensors.rows();
  const int half = tensors.width() / 2;
  const int width = gradient.is_none() ? half : 2 * half;
  require_fit(half > 0 && half % (gradient.is_none() ? training::kVector : kScaleBlock) == 0);
  const training::Array from = tensors.alike(product, 2 * i64{rows} * half);
  tensors.launch(training::CastParams{{from.data},
                                      {rows, rows, rows},
                                      width,
                                      from.type,
                                      tensors.cast(plain, rows, width),
                                      tensors.cast(transposed, width, rows),
                                      moe::nonlinearity_of(parse_activation(activation)),
                                      tensors.alike(gradient, i64{rows} * half).data});
}

void run_scale(nb::handle from, nb::handle factor, nb::handle to) {
  const PassTensors tensors(from);
  const i64 count = i64{tensors.rows()} * tensors.width();
  require_fit(tensors.width() > 0 && count % training::kVector == 0);
  tensors.launch(training::ScaleParams{tensors.alike(from, count), tensors.alike(to, count).data,
                                       tensors.floats(factor, 1), count});
}

void run_embedding(nb::handle gradient, nb::handle dy, nb::handle order, nb::handle starts, i64 padding) {
  const PassTensors tensors(gradient);
  const int rows = tensors.rows();
  const int width = tensors.width();
  const i64 tokens = PassTensors(dy).rows();
  require_fit(width > 0 && width % training::kVector == 0);
  tensors.launch(training::EmbeddingParams{
      tensors.any(dy, tokens * width), tensors.any(gradient, i64{rows} * width),
      tensors.indices(order, tokens), tensors.indices(starts, rows + i64{1}), rows, width, padding});
}

}  // namespace

void bind_training(nb::module_& module) {
  using namespace nb::literals;
  module.def("training_norm", run_norm, "x"_a, "norm"_a, "y"_a, "addend"_a = nb::none(), "dx"_a = nb::none(),
             "parts"_a = 1, "copy"_a = nb::none());
  module.def("training_rope", run_rope, "joined"_a.none(), "apart"_a, "norms"_a, "cos"_a, "sin"_a,
             "joined_gradient"_a.none(), "parts"_a);
  module.def("training_gate", run_gate, "product"_a, "y"_a, "factors"_a.none(), "activation"_a,
             "interleaved"_a, "product_gradient"_a = nb::none(), "factors_gradient"_a = nb::none());
  module.def("training_cast", run_cast, "parts"_a, "plain"_a.none(), "transposed"_a.none());
  module.def("training_gate_cast", run_gate_cast, "product"_a, "activation"_a, "gradient"_a.none(),
             "plain"_a.none(), "transposed"_a.none());
  module.def("training_scale", run_scale);
  module.def("training_embedding", run_embedding);
  module.def("training_loss", run_loss, "logits"_a, "labels"_a, "ignored"_a, "cap"_a, "losses"_a.none(),
             "softmaxes"_a, "gradient"_a = nb::none(), "upstream"_a = nb::none(), "copy"_a = nb::none());
}

}  // namespace warpwright::python
