#include "ops/attention/op.hpp"
#include "ops/gemm/op.hpp"
#include "ops/mhc/op.hpp"
#include "ops/moe/op.hpp"
#include "ops/norm/op.hpp"
#include "ops/pack/op.hpp"
#include "ops/quantize/op.hpp"
#include "ops/reorder/op.hpp"
#include "ops/sampling/op.hpp"
#include "ops/training/op.hpp"

namespace warpwright::ops {
namespace {

template <Operation Op, auto kProblems, measure::Purpose kPurpose>
std::vector<Case> cases_of() {
  std::vector<Case> cases;
  for (const typename Op::Problem& problem : kProblems()) {
    cases.push_back({Op::describe(problem), Op::cost(problem), [=](const gpu::Device& device, Stream stream) {
                       return std::make_unique<typename Op::Testbed>(problem, device, kPurpose, stream);
                     }});
  }
  return cases;
}

template <Operation... Op>
std::vector<Entry> entries() {
  return {{Op::kName, Op::shipped_kernels, cases_of<Op, Op::shipped_problems, measure::Purpose::checking>,
           cases_of<Op, Op::benchmark_problems, measure::Purpose::timing>}...};
}

}  // namespace

const std::vector<Entry>& all() {
  static const std::vector<Entry> listed =
      entries<gemm::Op, mhc::Op, quantize::Op, pack::Op, norm::Op, attention::Op, sampling::Op, moe::Op,
              reorder::Op, training::Op>();
  return listed;
}

}  // namespace warpwright::ops
