// The products, on tensors as they lie. Each returns None for arguments that it cannot take. The Python side
// then names the mistake or copies the awkward tensor, so a good call pays for neither.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "backward.hpp"
#include "product.hpp"
#include "shortcut.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

nb::object linear(nb::handle x, const nb::tuple& weights, nb::handle bias, nb::handle residual,
                  std::string_view activation, std::string_view backend, const Settings& settings) {
  Product product;
  const bool fits = product.set_a(x, false) && product.set_weights(weights) &&
                    product.set_activation(parse_activation(activation)) &&
                    (bias.is_none() || product.set_bias(bias)) &&
                    (residual.is_none() || product.set_residual(residual));
  product.follow_precision();
  return fits ? product.run(backend, settings) : nb::none();
}

nb::object narrow_linear(nb::handle x, const nb::tuple& weights, const nb::tuple& scales, nb::handle bias,
                         nb::handle residual, std::string_view format, const nb::tuple& widths,
                         std::string_view activation, std::string_view backend, const Settings& settings) {
  Product product;
  const bool fits = product.set_a(x, false) && product.set_narrow_weights(weights, scales, format, widths) &&
                    product.set_activation(parse_activation(activation)) &&
                    (bias.is_none() || product.set_bias(bias)) &&
                    (residual.is_none() || product.set_residual(residual)) && product.has_aligned_epilogue();
  return fits ? product.run(backend, settings) : nb::none();
}

nb::object linear_backward(nb::handle grad, nb::handle x, const nb::list& weights,
                           std::vector<WeightLayout> layouts, const std::vector<bool>& wanted,
                           std::string_view backend, const Settings& settings) {
  LinearBackward backward(grad);
  if (!backward.read(x, weights, std::move(layouts), wanted)) return nb::none();
  return backward.run(backend, settings);
}

nb::object matmul(nb::handle a, nb::handle b, nb::handle out, std::string_view backend,
                  const Settings& settings) {
  Product product;
  const auto right = try_view(b);
  if (!right || !product.set_a(a, right->shape.size() > 2) || !product.set_b(*right, false))
    return nb::none();
  product.follow_precision();
  if (out.is_none()) return product.run(backend, settings);
  return product.run_into(out, backend, settings) ? nb::borrow(out) : nb::none();
}

// A whole call of `ww.linear` after its casts, or None if that needs the general path.
nb::object shortcut_linear(nb::handle x, const nb::tuple& weights, nb::handle bias, nb::handle residual,
                           const nb::str& activation, const nb::str& backend, nb::handle backward) {
  Shortcut call;
  const bool wants_x = call.take(x);
  bool wants_weights = false;
  for (const nb::handle weight : weights) wants_weights = call.take(weight) || wants_weights;
  call.take(bias);
  call.take(residual);
  if (!call.is_open() || x.is_none()) return nb::none();
  const bool records = call.records();
  const auto variant = nb::cast<std::string_view>(activation);
  if (records && variant != "none") return nb::none();
  nb::object y =
      linear(x, weights, bias, residual, variant, nb::cast<std::string_view>(backend), call.settings(x));
  if (!records || y.is_none()) return y;

  nb::object saved = nb::make_tuple(wants_weights ? x : nb::none(), nb::none());
  nb::object layouts = nb::none();
  if (wants_x) {
    saved += weights;
  } else {
    nb::list described;
    for (const nb::handle weight : weights) {
      const TensorView matrix = view(weight);
      described.append(WeightLayout{matrix.shape[0], matrix.strides[1]});
    }
    layouts = std::move(described);
  }
  return call.record(y, backward, saved, nb::make_tuple(activation, backend, layouts), x, *weights, bias,
                     residual);
}

// The same for `ww.matmul`.
nb::object shortcut_matmul(nb::handle a, nb::handle b, const nb::str& backend, nb::handle backward) {
  Shortcut call;
  const bool wants_a = call.take(a);
  const bool wants_b = call.take(b);
  if (!call.is_open() || a.is_none()) return nb::none();
  nb::object y = matmul(a, b, nb::none(), nb::cast<std::string_view>(backend), call.settings(a));
  if (y.is_none() || !call.records()) return y;
  const nb::tuple saved = nb::make_tuple(wants_b ? a : nb::none(), wants_a ? b : nb::none());
  return call.record(y, backward, saved, nb::make_tuple(view(b).shape.size() > 2, backend), a, b);
}

// total += a b, for matrices. False if they cannot be taken.
bool add_product(nb::handle a, nb::handle b, nb::handle total, const Settings& settings) {
  Product product;
  const auto right = try_view(b);
  return right && product.set_a(a, false) && product.set_b(*right, false) && product.set_residual(total) &&
         product.run_into(total, "auto", settings);
}

// The product of experts, into rows that may be padded. False if the tensors cannot be taken.
bool grouped_into(nb::handle x, nb::handle weights, nb::handle ends, nb::handle out,
                  const Settings& settings) {
  Product product;
  return product.set_aligned(x, weights, true) && !product.is_scaled() && product.set_ends(ends) &&
         product.run_into(out, "auto", settings);
}

nb::object scaled_linear(nb::handle x, nb::handle weight, nb::handle x_scale, nb::handle weight_scale,
                         nb::handle bias, std::string_view out_dtype, bool fast_accumulation,
                         std::string_view backend, const Settings& settings) {
  Product product;
  product.set_arithmetic(parse_dtype(out_dtype), fast_accumulation);
  const bool fits = product.set_aligned(x, weight, false) && (bias.is_none() || product.set_bias(bias)) &&
                    product.set_scales(x_scale, weight_scale);
  return fits ? product.run(backend, settings) : nb::none();
}

nb::object grouped_linear(nb::handle x, nb::handle weights, nb::handle ends, nb::handle x_scale,
                          nb::handle weight_scale, std::string_view activation, std::string_view backend,
                          const Settings& settings) {
  Product product;
  const bool fits = product.set_aligned(x, weights, true) && product.set_ends(ends) &&
                    product.set_activation(parse_activation(activation)) &&
                    (product.is_scaled() ? product.set_scales(x_scale, weight_scale)
                                         : x_scale.is_none() && weight_scale.is_none());
  return fits ? product.run(backend, settings) : nb::none();
}

}  // namespace

void bind_gemm(nb::module_& module) {
  using namespace nb::literals;
  module.def("linear", linear, "x"_a, "weights"_a, "bias"_a.none(), "residual"_a.none(), "activation"_a,
             "backend"_a, "settings"_a);
  module.def("narrow_linear", narrow_linear, "x"_a, "weights"_a, "scales"_a, "bias"_a.none(),
             "residual"_a.none(), "format"_a, "widths"_a, "activation"_a, "backend"_a, "settings"_a);
  module.def("linear_backward", linear_backward, "grad"_a, "x"_a.none(), "weights"_a, "layouts"_a, "wanted"_a,
             "backend"_a, "settings"_a);
  module.def("matmul", matmul, "a"_a, "b"_a.none(), "out"_a.none(), "backend"_a, "settings"_a);
  module.def("matmul_backward", matmul_backward, "grad"_a, "a"_a.none(), "b"_a.none(), "backend"_a,
             "settings"_a);
  module.def("shortcut_linear", shortcut_linear, "x"_a.none(), "weights"_a, "bias"_a.none(),
             "residual"_a.none(), "activation"_a, "backend"_a, "backward"_a);
  module.def("shortcut_matmul", shortcut_matmul, "a"_a.none(), "b"_a.none(), "backend"_a, "backward"_a);
  module.def("add_product", add_product);
  module.def("grouped_into", grouped_into);
  module.def("scaled_linear", scaled_linear, "x"_a, "weight"_a.none(), "x_scale"_a.none(),
             "weight_scale"_a.none(), "bias"_a.none(), "out_dtype"_a, "fast_accumulation"_a, "backend"_a,
             "settings"_a);
  module.def("grouped_linear", grouped_linear, "x"_a, "weights"_a.none(), "ends"_a.none(), "x_scale"_a.none(),
             "weight_scale"_a.none(), "activation"_a, "backend"_a, "settings"_a);
}

}  // namespace warpwright::python
