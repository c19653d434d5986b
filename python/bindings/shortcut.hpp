// What `Operator.call` does around a launch, for the calls that need nothing more than a node in the graph.
// In Python that alone would take the host longer than PyTorch takes around its own products.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "plan_cache.hpp"

namespace warpwright::python {

class Shortcut {
 public:
  // Closed where a mode, a tracer, a transform, the profiler or a backward pass is at work.
  Shortcut() : front_(front()) {
    open_ =
        std::ranges::all_of(front_.probes, [](const auto& probe) { return probe.first().is(probe.second); });
  }

  // Whether the tensor requires a gradient. One that is not plain closes the shortcut, as `route` would.
  bool take(nanobind::handle tensor) {
    if (!open_ || tensor.is_none()) return false;
    const nanobind::handle type = tensor.type();
    open_ = (type.is(front_.tensor) || type.is(front_.parameter)) && front_.is_neg(tensor).is(Py_False);
    const bool wanted = open_ && nanobind::getattr(tensor, front_.requires_grad).is(Py_True);
    any_wanted_ = any_wanted_ || wanted;
    return wanted;
  }

  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] bool records() const { return any_wanted_ && front_.is_grad_enabled().is(Py_True); }

  [[nodiscard]] Settings settings(nanobind::handle tensor) const {
    return nanobind::cast<Settings>(front_.settings(tensor));
  }

  // `saved` and `notes` are what the operator's `save` would give, and `tensors` what it lists.
  template <class... Tensors>
  nanobind::object record(nanobind::handle result, nanobind::handle backward, nanobind::handle saved,
                          nanobind::handle notes, Tensors&&... tensors) const {
    const nanobind::tuple rule = nanobind::make_tuple(backward, notes, nanobind::none());
    return front_.record(nanobind::make_tuple(result, rule, saved), std::forward<Tensors>(tensors)...);
  }

 private:
  // What the package's Python side provides. It is never released.
  struct Front {
    std::vector<std::pair<nanobind::handle, nanobind::handle>> probes;
    nanobind::handle tensor, parameter, is_neg, requires_grad, is_grad_enabled, settings, record;
  };

  static const Front& front() {
    // Not initialised in place: importing may release the GIL, which would deadlock with the static's guard.
    static const Front* found = nullptr;
    if (found != nullptr) return *found;
    const auto get = [](const char* module, const char* name) {
      return nanobind::getattr(nanobind::module_::import_(module), name).release();
    };
    Front made{.tensor = get("torch", "Tensor"),
               .parameter = get("torch.nn", "Parameter"),
               .requires_grad = PyUnicode_InternFromString("requires_grad"),
               .is_grad_enabled = get("torch", "is_grad_enabled"),
               .settings = get("warpwright._settings", "current"),
               .record = get("warpwright._operator", "record_saved")};
    made.is_neg = nanobind::getattr(made.tensor, "is_neg").release();
    for (const nanobind::handle probe : get("warpwright._compat", "IDLE_PROBES"))
      made.probes.push_back(nanobind::cast<std::pair<nanobind::handle, nanobind::handle>>(probe));
    found = new Front(std::move(made));
    return *found;
  }

  const Front& front_;
  bool open_ = false;
  bool any_wanted_ = false;
};

}  // namespace warpwright::python
