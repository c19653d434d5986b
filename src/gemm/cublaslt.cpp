#include "gemm/cublaslt.hpp"

#include <cublasLt.h>
#include <fmt/format.h>

#include <bit>
#include <map>
#include <mutex>

#include "base/problem.hpp"
#include "gpu/shared_library.hpp"

namespace warpwright::gemm {
namespace {

struct Lt {
  gpu::SharedLibrary library{"libcublasLt.so.13",
                             "install the CUDA 13 toolkit, or run `pip install 'nvidia-cublas>=13,<14'`"};
  WARPWRIGHT_IMPORT(cublasLtCreate);
  WARPWRIGHT_IMPORT(cublasLtGetVersion);
  WARPWRIGHT_IMPORT(cublasLtGetStatusString);
  WARPWRIGHT_IMPORT(cublasLtMatmul);
  WARPWRIGHT_IMPORT(cublasLtMatmulDescInit_internal);
  WARPWRIGHT_IMPORT(cublasLtMatmulDescSetAttribute);
  WARPWRIGHT_IMPORT(cublasLtMatrixLayoutInit_internal);
  WARPWRIGHT_IMPORT(cublasLtMatrixLayoutSetAttribute);
  WARPWRIGHT_IMPORT(cublasLtMatmulPreferenceInit_internal);
  WARPWRIGHT_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  WARPWRIGHT_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  WARPWRIGHT_IMPORT(cublasLtMatmulAlgoCheck);
  WARPWRIGHT_IMPORT(cublasLtMatmulAlgoConfigGetAttribute);
};

const Lt& lt() {
  static const Lt loaded;
  return loaded;
}

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(
        fmt::format("cuBLASLt failed while {}: {}", doing, lt().cublasLtGetStatusString(status)));
  }
}

// One for each device, shared by all threads and kept for the life of the process.
cublasLtHandle_t handle_for(int ordinal) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[ordinal];
  if (handle == nullptr) {
    const gpu::RelaxedCaptureScope relaxed;
    check(lt().cublasLtCreate(&handle), "starting");
  }
  return handle;
}

cudaDataType type_of(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_32F;
}

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object*, Attribute, const void*, std::size_t), Object& object,
         Attribute attribute, const Value& value) {
  check(setter(&object, attribute, static_cast<const void*>(&value), sizeof value), "describing a product");
}

cublasLtMatrixLayoutOpaque_t layout_for(const Storage& stored, DType dtype) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check(lt().cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type_of(dtype), stored.columns,
                                               stored.rows, std::max(stored.row_stride, stored.columns)),
        "describing a matrix");
  if (stored.batch > 1) {
    const auto setter = lt().cublasLtMatrixLayoutSetAttribute;
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(stored.batch));
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stored.batch_stride);
  }
  return layout;
}

// cuBLASLt is column-major, so it computes the transpose: its first operand is our B and its second our A.
struct Descriptors {
  explicit Descriptors(const Task& task)
      : handle(handle_for(task.device.ordinal)),
        first(layout_for(storage_b(task.problem), task.problem.dtype)),
        second(layout_for(storage_a(task.problem), task.problem.dtype)),
        d(layout_for(storage_d(task.problem), output_type(task.problem))),
        c(task.problem.addend ? layout_for(storage_c(task.problem), output_type(task.problem)) : d) {
    const GemmProblem& problem = task.problem;
    const auto compute = problem.dtype == DType::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(lt().cublasLtMatmulDescInit_internal(&operation, sizeof operation, compute, CUDA_R_32F),
          "describing a product");
    const auto setter = lt().cublasLtMatmulDescSetAttribute;
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA,
        b_transposed(problem.layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB,
        a_transposed(problem.layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (problem.bias) set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (task.usable_sms() < task.device.sm_count) {
      set(setter, operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, std::int32_t{task.usable_sms()});
    }
  }

  cublasLtHandle_t handle;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t first, second, d, c;
};

class LtRunner final : public Runner {
 public:
  LtRunner(const LtAlgorithm& algorithm, const Task& task)
      : descriptors_(task),
        algorithm_(std::bit_cast<cublasLtMatmulAlgo_t>(algorithm)),
        bias_(task.problem.bias),
        addend_(task.problem.addend) {
    Descriptors& of = descriptors_;
    cublasLtMatmulHeuristicResult_t result{};
    check(lt().cublasLtMatmulAlgoCheck(of.handle, &of.operation, &of.first, &of.second, &of.c, &of.d,
                                       &algorithm_, &result),
          "checking an algorithm");
    workspace_bytes_ = result.workspaceSize;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  [[nodiscard]] std::string describe() const override {
    return gemm::describe(std::bit_cast<LtAlgorithm>(algorithm_));
  }

  void launch(const GemmArguments& arguments, void* workspace, Stream stream) const override {
    Descriptors of = descriptors_;  // the bias pointer lives in the descriptor, and other threads may be here
    if (bias_)
      set(lt().cublasLtMatmulDescSetAttribute, of.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          arguments.bias);
    const float beta = addend_ ? arguments.beta : 0;
    check(lt().cublasLtMatmul(of.handle, &of.operation, &arguments.alpha, arguments.b[0], &of.first,
                              arguments.a, &of.second, &beta, beta != 0 ? arguments.c : arguments.d,
                              beta != 0 ? &of.c : &of.d, arguments.d, &of.d, &algorithm_, workspace,
                              workspace_bytes_, stream),
          "launching a product");
  }

 private:
  Descriptors descriptors_;
  cublasLtMatmulAlgo_t algorithm_;
  bool bias_, addend_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::size_t cublaslt_version() { return lt().cublasLtGetVersion(); }

std::string describe(const LtAlgorithm& algorithm) {
  const auto opaque = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  const auto attribute = [&](cublasLtMatmulAlgoConfigAttributes_t which) {
    std::int32_t value = 0;
    std::size_t written = 0;
    lt().cublasLtMatmulAlgoConfigGetAttribute(&opaque, which, &value, sizeof value, &written);
    return value;
  };
  return fmt::format("cuBLASLt algo {} tile {} split {}", attribute(CUBLASLT_ALGO_CONFIG_ID),
                     attribute(CUBLASLT_ALGO_CONFIG_TILE_ID), attribute(CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
}

std::vector<LtAlgorithm> cublaslt_shortlist(const Task& task, int alignment, int most) {
  Descriptors of(task);
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(lt().cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference), "describing a search");
  const auto setter = lt().cublasLtMatmulPreferenceSetAttribute;
  set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      std::uint64_t{task.options.workspace_limit});
  // The other schemes round partial sums to the output type.
  set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(setter, preference, operand, static_cast<std::uint32_t>(alignment));
  }

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  const cublasStatus_t status =
      lt().cublasLtMatmulAlgoGetHeuristic(of.handle, &of.operation, &of.first, &of.second, &of.c, &of.d,
                                          &preference, most, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "choosing algorithms");
  results.resize(count);
  std::vector<LtAlgorithm> algorithms;
  for (const auto& result : results) {
    if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(std::bit_cast<LtAlgorithm>(result.algo));
  }
  return algorithms;
}

std::unique_ptr<Runner> make_cublaslt(const LtAlgorithm& algorithm, const Task& task) {
  return std::make_unique<LtRunner>(algorithm, task);
}

}  // namespace warpwright::gemm
