#include "gemm/vendor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "gemm/fit.hpp"
#include "gemm/plain.hpp"

namespace warpwright::gemm {
namespace {

constexpr int kShortlist = 8;
constexpr std::size_t kWorkspaceAlignment = 256;

std::vector<LtAlgorithm> one_call_algorithms(const Task& task, int alignment, int most) {
  const GemmProblem& problem = task.problem;
  if (problem.activation != Activation::none || part_count(problem) > 1) return {};
  // The heuristic cannot be told of a bias that is not aligned.
  if (problem.bias && alignment < kNativeAlignment) return {};
  return cublaslt_shortlist(task, alignment, most);
}

int aligned_after(int alignment, i64 offset_bytes) {
  return 1 << std::countr_zero(static_cast<u64>(alignment | offset_bytes));
}

// Bare products, one for each part of B, and then a pass of our own for what follows them. They go straight
// to D unless swiglu or an addend needs them elsewhere: then they go to the workspace, a band of rows at a
// time.
class ComposedRunner final : public Runner {
 public:
  ComposedRunner(const Task& task, int alignment)
      : problem_(task.problem),
        in_place_(!problem_.addend && problem_.activation != Activation::swiglu),
        in_bytes_(size_bytes(problem_.dtype)),
        out_bytes_(size_bytes(output_type(problem_))),
        band_rows_(problem_.m),
        product_(storage_d(problem_)) {
    if (!in_place_ || problem_.bias || problem_.activation != Activation::none)
      finisher_.emplace(task.device);
    if (!in_place_) {
      const i64 pitch = round_up<i64>(problem_.n, 8);
      const std::size_t room = task.options.workspace_limit / kWorkspaceAlignment * kWorkspaceAlignment;
      const auto rows = static_cast<i64>(room / (pitch * out_bytes_));
      if (rows == 0) {
        throw std::invalid_argument(
            fmt::format("cuBLASLt needs {} bytes of workspace for {}; the limit is {}", pitch * out_bytes_,
                        warpwright::describe(problem_), room));
      }
      if (rows < problem_.m) band_rows_ = std::bit_floor(static_cast<u64>(rows));
      product_ = {band_rows_, problem_.n, 1, pitch, 0};
      scratch_bytes_ = round_up<std::size_t>(band_rows_ * pitch * out_bytes_, kWorkspaceAlignment);
    }
    whole_band_ = plan_band(task, band_rows_, alignment);
    if (problem_.m % band_rows_ != 0) last_band_ = plan_band(task, problem_.m % band_rows_, alignment);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return scratch_bytes_ + library_bytes_; }
  [[nodiscard]] std::string describe() const override { return "cuBLASLt in several calls"; }

  void launch(const GemmArguments& arguments, void* workspace, Stream stream) const override {
    for (i64 batch = 0; batch < (in_place_ ? 1 : problem_.batch); ++batch) {
      for (i64 row = 0; row < problem_.m; row += band_rows_)
        launch_band(arguments, batch, row, workspace, stream);
    }
  }

 private:
  using Band = std::vector<std::unique_ptr<Runner>>;

  Band plan_band(const Task& task, i64 rows, int alignment) {
    const Storage a = storage_a(problem_);
    const Storage b = storage_b(problem_);
    if (band_rows_ < problem_.m) alignment = aligned_after(alignment, a_offset(0, band_rows_) * in_bytes_);
    if (!in_place_ && problem_.batch > 1)
      alignment = aligned_after(alignment, (a.batch_stride | b.batch_stride) * in_bytes_);
    Task piece = task;
    piece.options.workspace_limit -= scratch_bytes_;
    Band band;
    for (i64 part = 0, column = 0; part < part_count(problem_); ++part) {
      piece.problem = {.m = rows,
                       .n = part_width(problem_, static_cast<int>(part)),
                       .k = problem_.k,
                       .batch = product_.batch,
                       .dtype = problem_.dtype,
                       .out_dtype = problem_.out_dtype,
                       .layout = problem_.layout,
                       .a = {a.row_stride, a.batch_stride},
                       .b = {b.row_stride, b.batch_stride},
                       .d = {product_.row_stride, product_.batch_stride}};
      const auto algorithms = cublaslt_shortlist(piece, aligned_after(alignment, column * out_bytes_), 1);
      if (algorithms.empty()) {
        throw std::runtime_error(
            fmt::format("cuBLASLt has no kernel for {}", warpwright::describe(piece.problem)));
      }
      band.push_back(make_cublaslt(algorithms.front(), piece));
      library_bytes_ = std::max(library_bytes_, band.back()->workspace_bytes());
      column += piece.problem.n;
    }
    return band;
  }

  [[nodiscard]] i64 a_offset(i64 batch, i64 row) const {
    return view_of(nullptr, problem_.dtype, storage_a(problem_), a_transposed(problem_.layout))
        .index(batch, row, 0);
  }

  void launch_band(const GemmArguments& arguments, i64 batch, i64 row, void* workspace, Stream stream) const {
    const auto moved = [](const void* pointer, i64 bytes) {
      return pointer == nullptr ? nullptr
                                : const_cast<std::byte*>(static_cast<const std::byte*>(pointer)) + bytes;
    };
    const i64 rows = std::min(band_rows_, problem_.m - row);
    void* const product = in_place_ ? arguments.d : workspace;
    const Band& band = rows == band_rows_ ? whole_band_ : last_band_;
    for (i64 part = 0, column = 0; part < std::ssize(band); ++part) {
      band[part]->launch(
          {.a = moved(arguments.a, a_offset(batch, row) * in_bytes_),
           .b = {moved(arguments.b.at(part), batch * storage_b(problem_).batch_stride * in_bytes_)},
           .d = moved(product, column * out_bytes_),
           .alpha = arguments.alpha},
          moved(workspace, static_cast<i64>(scratch_bytes_)), stream);
      column += part_width(problem_, static_cast<int>(part));
    }
    if (!finisher_) return;
    util::FinishParams finish = Finisher::params_for(problem_, arguments);
    finish.product = view_of(product, output_type(problem_), product_);
    finish.extents.batch = product_.batch;
    finish.extents.rows = rows;
    for (util::View* view : {&finish.addend, &finish.out}) {
      view->data = moved(view->data, view->index(batch, row, 0) * out_bytes_);
    }
    finisher_->launch(finish, stream);
  }

  GemmProblem problem_;
  bool in_place_;
  i64 in_bytes_, out_bytes_;  // of an element
  i64 band_rows_;
  Storage product_;
  std::size_t scratch_bytes_ = 0;
  std::size_t library_bytes_ = 0;
  Band whole_band_, last_band_;
  std::optional<Finisher> finisher_;
};

}  // namespace

std::vector<LtAlgorithm> vendor_algorithms(const Task& task) {
  return one_call_algorithms(task, kNativeAlignment, kShortlist);
}

std::unique_ptr<Runner> make_vendor_default(const Task& task, int alignment) {
  const auto algorithms = one_call_algorithms(task, alignment, 1);
  if (!algorithms.empty()) return make_cublaslt(algorithms.front(), task);
  return std::make_unique<ComposedRunner>(task, alignment);
}

}  // namespace warpwright::gemm
