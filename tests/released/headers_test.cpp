// A program written against the released headers, linked to the shared library. Members and enumerators may
// be added only at the end.
#include <gtest/gtest.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <tuple>
#include <type_traits>

#include "warpwright/attention.hpp"
#include "warpwright/classic.hpp"
#include "warpwright/export.hpp"
#include "warpwright/gemm.hpp"
#include "warpwright/mhc.hpp"
#include "warpwright/moe.hpp"
#include "warpwright/norm.hpp"
#include "warpwright/pack.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"
#include "warpwright/quantize.hpp"
#include "warpwright/sampling.hpp"

namespace warpwright {
namespace {

using i64 = std::int64_t;
using u64 = std::uint64_t;

// Whether T begins with these members, of these types, in this order. One that was slipped into padding would
// move no other, but breaks the initialiser.
template <class... Types, class T>
bool begins_with(Types T::*... members) {
  const T object{Types{}...};
  const auto offset = [&](auto member) {
    return static_cast<std::size_t>(reinterpret_cast<const char*>(&(object.*member)) -
                                    reinterpret_cast<const char*>(&object));
  };
  std::size_t end = 0;
  const auto place = [&]<class Type>(Type T::*) {
    const std::size_t start = (end + alignof(Type) - 1) / alignof(Type) * alignof(Type);
    end = start + sizeof(Type);
    return start;
  };
  return ((offset(members) == place(members)) && ...);
}

template <class Enum>
constexpr bool count_from_zero(std::initializer_list<Enum> values) {
  int next = 0;
  return sizeof(Enum) == 1 &&
         std::ranges::all_of(values, [&](Enum value) { return static_cast<int>(value) == next++; });
}

static_assert(count_from_zero({DType::bf16, DType::fp16, DType::fp32, DType::tf32, DType::e4m3, DType::e5m2,
                               DType::int8}));
static_assert(count_from_zero({Layout::nn, Layout::nt, Layout::tn, Layout::tt}));
static_assert(count_from_zero({Activation::none, Activation::relu, Activation::gelu, Activation::gelu_tanh,
                               Activation::silu, Activation::swiglu, Activation::geglu,
                               Activation::clamped_swiglu}));
static_assert(count_from_zero({PackedFormat::none, PackedFormat::int4, PackedFormat::mxfp4}));
static_assert(count_from_zero({Scaling::tensor, Scaling::row, Scaling::block}));
static_assert(count_from_zero({Backend::automatic, Backend::native, Backend::cublaslt}));
static_assert(count_from_zero({ScaleGroup::tensor, ScaleGroup::row, ScaleGroup::block_1x128,
                               ScaleGroup::block_128x128}));
static_assert(count_from_zero({MhcOperator::project, MhcOperator::sinkhorn, MhcOperator::pre_mix,
                               MhcOperator::post_mix, MhcOperator::step, MhcOperator::delayed_step,
                               MhcOperator::expand, MhcOperator::head}));
static_assert(std::is_same_v<Stream, CUstream_st*>);

TEST(ReleasedHeaders, MembersKeepTheirTypesAndOrder) {
  {
    using T = Strides;
    EXPECT_TRUE((begins_with<std::optional<i64>, std::optional<i64>>(&T::row, &T::batch)));
  }
  {
    using T = GemmProblem;
    EXPECT_TRUE((begins_with<i64, i64, i64, i64, DType, std::optional<DType>, std::optional<DType>, Layout,
                             bool, bool, Activation, std::array<i64, 3>, Scaling, bool, i64, Strides, Strides,
                             Strides, Strides, bool, bool, Packing, bool>(
        &T::m, &T::n, &T::k, &T::batch, &T::dtype, &T::b_dtype, &T::out_dtype, &T::layout, &T::bias,
        &T::addend, &T::activation, &T::parts, &T::scaling, &T::fast_accumulation, &T::experts, &T::a, &T::b,
        &T::c, &T::d, &T::norm, &T::constant_b, &T::packing, &T::grouped_k)));
  }
  {
    using T = Scales;
    EXPECT_TRUE(
        (begins_with<const float*, i64, i64, i64>(&T::data, &T::row_stride, &T::k_stride, &T::batch_stride)));
  }
  {
    using T = GemmArguments;
    EXPECT_TRUE(
        (begins_with<const void*, std::array<const void*, 3>, const void*, const void*, void*, float, float,
                     Scales, Scales, const std::int32_t*, RmsNorm, std::array<Scales, 2>, void*>(
            &T::a, &T::b, &T::c, &T::bias, &T::d, &T::alpha, &T::beta, &T::a_scales, &T::b_scales, &T::ends,
            &T::norm, &T::part_scales, &T::normed)));
  }
  {
    using T = PlanOptions;
    EXPECT_TRUE((begins_with<int, Backend, bool, int, bool, std::size_t, bool>(
        &T::device, &T::backend, &T::tune, &T::sm_limit, &T::batch_invariant, &T::workspace_limit,
        &T::beside_collectives)));
  }
  {
    using T = Workspace;
    EXPECT_TRUE((begins_with<void*, std::size_t>(&T::data, &T::bytes)));
  }
  {
    using T = Stats;
    EXPECT_TRUE((begins_with<u64, u64, u64, u64, u64>(&T::hits, &T::neighbours, &T::misses, &T::fallbacks,
                                                      &T::compilations)));
  }
  {
    using T = QuantizeProblem;
    EXPECT_TRUE((begins_with<i64, i64, i64, DType, DType, ScaleGroup, Strides, Strides>(
        &T::rows, &T::columns, &T::batch, &T::dtype, &T::out_dtype, &T::group, &T::x, &T::values)));
  }
  {
    using T = QuantizeArguments;
    EXPECT_TRUE((begins_with<const void*, void*, float*, i64, i64, i64>(
        &T::x, &T::values, &T::scales, &T::scale_row_stride, &T::scale_k_stride, &T::scale_batch_stride)));
  }
  {
    using T = MhcProblem;
    EXPECT_TRUE((begins_with<MhcOperator, bool, i64, i64, int, DType>(&T::op, &T::backward, &T::tokens,
                                                                      &T::hidden, &T::streams, &T::dtype)));
  }
  {
    using T = MhcConstants;
    EXPECT_TRUE((begins_with<float, float, float, float, int>(&T::norm_eps, &T::pre_eps, &T::sinkhorn_eps,
                                                              &T::post_multiplier, &T::iterations)));
  }
  {
    using T = MhcTensors<void>;
    EXPECT_TRUE(
        (begins_with<void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                     void*>(&T::x, &T::y, &T::u, &T::pre, &T::post, &T::res, &T::logits, &T::weight,
                            &T::alpha, &T::beta, &T::norm_weight, &T::bias, &T::saved)));
  }
  {
    using T = MhcArguments;
    EXPECT_TRUE(
        (begins_with<MhcTensors<const void>, MhcTensors<void>, MhcTensors<const void>, MhcTensors<void>,
                     MhcConstants>(&T::in, &T::out, &T::d_out, &T::d_in, &T::constants)));
  }
  {
    using T = classic::Gpu;
    EXPECT_TRUE(
        (begins_with<int, int, double, double, int>(&T::compute_capability, &T::sms, &T::max_clock_mhz,
                                                    &T::memory_gb_per_s, &T::shared_bytes_per_block)));
  }
  {
    using T = classic::Config;
    EXPECT_TRUE((begins_with<int, int, int, int, int, int>(&T::tile_m, &T::tile_n, &T::tile_k, &T::split_k,
                                                           &T::warps, &T::stages)));
  }
  {
    using T = classic::Estimate;
    EXPECT_TRUE((
        begins_with<double, double, double, double>(&T::time_us, &T::compute_us, &T::load_us, &T::store_us)));
  }
}

TEST(ReleasedHeaders, MembersKeepTheirDefaults) {
  EXPECT_EQ(GemmProblem{}, (GemmProblem{0,
                                        0,
                                        0,
                                        1,
                                        DType::bf16,
                                        std::nullopt,
                                        std::nullopt,
                                        Layout::nt,
                                        false,
                                        false,
                                        Activation::none,
                                        {0, 0, 0},
                                        Scaling::tensor,
                                        false,
                                        0}));
  EXPECT_EQ(Strides{}, (Strides{std::nullopt, std::nullopt}));
  EXPECT_EQ(PlanOptions{}, (PlanOptions{0, Backend::automatic, false, 0, false, std::size_t{32} << 20}));
  EXPECT_EQ(QuantizeProblem{}, (QuantizeProblem{0, 0, 1, DType::bf16, DType::e4m3, ScaleGroup::row}));
  EXPECT_EQ(MhcProblem{}, (MhcProblem{MhcOperator::step, false, 0, 0, 4, DType::bf16}));
  EXPECT_EQ(classic::Config{}, (classic::Config{128, 128, 64, 1, 4, 3}));
  const GemmArguments gemm;
  EXPECT_EQ(std::tuple(gemm.alpha, gemm.beta), std::tuple(1.0F, 0.0F));
  const Scales scales;
  EXPECT_EQ(std::tuple(scales.row_stride, scales.k_stride, scales.batch_stride), std::tuple(1, 0, 0));
  const QuantizeArguments cast;
  EXPECT_EQ(std::tuple(cast.scale_row_stride, cast.scale_k_stride, cast.scale_batch_stride),
            std::tuple(1, 0, 0));
  const MhcConstants mhc;
  EXPECT_EQ(std::tuple(mhc.norm_eps, mhc.pre_eps, mhc.sinkhorn_eps, mhc.post_multiplier, mhc.iterations),
            std::tuple(1e-6F, 1e-6F, 1e-6F, 2.0F, 20));
}

TEST(ReleasedHeaders, TheDecodeStepsMembersKeepTheirTypesOrderAndDefaults) {
  {
    using T = RmsNorm;
    EXPECT_TRUE((begins_with<const void*, float, float>(&T::weight, &T::eps, &T::offset)));
  }
  {
    using T = NormProblem;
    EXPECT_TRUE((begins_with<i64, i64, DType>(&T::rows, &T::width, &T::dtype)));
  }
  {
    using T = NormArguments;
    EXPECT_TRUE((begins_with<const void*, RmsNorm, void*, void*, RmsNorm>(&T::x, &T::norm, &T::y,
                                                                          &T::residual, &T::sum_norm)));
  }
  {
    using T = AttentionProblem;
    EXPECT_TRUE((begins_with<i64, i64, int, int, int, DType>(&T::batch, &T::tokens, &T::heads, &T::kv_heads,
                                                             &T::head_size, &T::dtype)));
  }
  {
    using T = KvCache;
    EXPECT_TRUE((begins_with<void*, void*, i64, i64>(&T::keys, &T::values, &T::capacity, &T::origin)));
  }
  {
    using T = AttentionArguments;
    EXPECT_TRUE((begins_with<void*, void*, const KvCache*, const std::int32_t*, const std::int32_t*,
                             const float*, float, RmsNorm, RmsNorm, float, float, int, const void*, bool>(
        &T::qkv, &T::out, &T::cache, &T::lengths, &T::firsts, &T::frequencies, &T::rope_scale, &T::q_norm,
        &T::k_norm, &T::scale, &T::softcap, &T::window, &T::sinks, &T::settled)));
  }
  {
    using T = SamplingProblem;
    EXPECT_TRUE((begins_with<i64, i64, DType>(&T::batch, &T::vocabulary, &T::dtype)));
  }
  {
    using T = SamplingArguments;
    EXPECT_TRUE((begins_with<void*, const float*, i64*, float, int, float, float,
                             std::span<const std::int32_t>, bool, std::int32_t*, i64, std::int32_t*, i64*>(
        &T::logits, &T::noise, &T::tokens, &T::temperature, &T::top_k, &T::top_p, &T::softcap, &T::end_tokens,
        &T::ban_end, &T::finished, &T::pad_token, &T::lengths, &T::report)));
  }
  EXPECT_EQ(NormProblem{}, (NormProblem{0, 0, DType::bf16}));
  EXPECT_EQ(AttentionProblem{}, (AttentionProblem{0, 1, 0, 0, 128, DType::bf16}));
  EXPECT_EQ(SamplingProblem{}, (SamplingProblem{0, 0, DType::bf16}));
  const RmsNorm norm;
  EXPECT_EQ(std::tuple(norm.eps, norm.offset), std::tuple(1e-6F, 0.0F));
  const AttentionArguments attention;
  EXPECT_EQ(std::tuple(attention.rope_scale, attention.scale, attention.softcap, attention.window,
                       attention.settled),
            std::tuple(1.0F, 0.0F, 0.0F, 0, false));
  const SamplingArguments sampling;
  EXPECT_EQ(
      std::tuple(sampling.temperature, sampling.top_k, sampling.top_p, sampling.softcap, sampling.ban_end),
      std::tuple(1.0F, 0, 1.0F, 0.0F, false));
}

TEST(ReleasedHeaders, TheMembersOfExpertsAndPackedWeightsKeepTheirTypesOrderAndDefaults) {
  EXPECT_TRUE(
      (begins_with<PackedFormat, i64, DType>(&Packing::format, &Packing::group, &Packing::scale_dtype)));
  {
    using T = PackProblem;
    EXPECT_TRUE((begins_with<i64, i64, i64, Packing>(&T::n, &T::k, &T::batch, &T::packing)));
  }
  {
    using T = FourBitArrays<void>;
    EXPECT_TRUE((begins_with<void*, void*, void*>(&T::codes, &T::scales, &T::zeros)));
  }
  {
    using T = ExpertFormat;
    EXPECT_TRUE((begins_with<bool, Scaling, Packing, bool, bool, Strides>(
        &T::fp8, &T::scaling, &T::packing, &T::transposed, &T::bias, &T::strides)));
  }
  {
    using T = MoeProblem;
    EXPECT_TRUE((begins_with<i64, i64, i64, i64, i64, DType, Activation, ExpertFormat, ExpertFormat, bool,
                             bool, DType>(&T::tokens, &T::experts, &T::top, &T::hidden, &T::inner, &T::dtype,
                                          &T::activation, &T::gate_up, &T::down, &T::interleaved,
                                          &T::int64_choices, &T::share_dtype)));
  }
  {
    using T = ExpertWeights;
    EXPECT_TRUE((begins_with<const void*, const void*, Scales>(&T::data, &T::bias, &T::scales)));
  }
  {
    using T = MoeArguments;
    EXPECT_TRUE((begins_with<const void*, const void*, const void*, ExpertWeights, ExpertWeights, void*,
                             const void*, const void*, const void*, i64>(
        &T::x, &T::chosen, &T::shares, &T::gate_up, &T::down, &T::y, &T::addend, &T::shared,
        &T::shared_logits, &T::shared_logit_stride)));
  }
  EXPECT_EQ(PackProblem{}, (PackProblem{0, 0, 1, {PackedFormat::int4, 128, DType::bf16}}));
  const ExpertFormat plain{false, Scaling::tensor, {PackedFormat::none}, false, false, {}};
  EXPECT_EQ(MoeProblem{}, (MoeProblem{0, 0, 0, 0, 0, DType::bf16, Activation::swiglu, plain, plain, false,
                                      false, DType::fp32}));
  EXPECT_EQ(MoeArguments{}.shared_logit_stride, 1);
}

// A program that was compiled for other sizes would be misread. Raise the soname along with any of these.
TEST(ReleasedHeaders, StructsHaveTheSizesOfSoname1) {
  EXPECT_EQ(sizeof(GemmProblem), 256);
  EXPECT_EQ(sizeof(GemmArguments), 224);
  EXPECT_EQ(sizeof(PlanOptions), 32);
  EXPECT_EQ(sizeof(Workspace), 16);
  EXPECT_EQ(sizeof(Stats), 40);
  EXPECT_EQ(sizeof(MhcProblem), 32);
  EXPECT_EQ(sizeof(MhcArguments), 440);
  EXPECT_EQ(sizeof(QuantizeProblem), 96);
  EXPECT_EQ(sizeof(QuantizeArguments), 48);
  EXPECT_EQ(sizeof(NormProblem), 24);
  EXPECT_EQ(sizeof(NormArguments), 56);
  EXPECT_EQ(sizeof(AttentionProblem), 32);
  EXPECT_EQ(sizeof(AttentionArguments), 120);
  EXPECT_EQ(sizeof(KvCache), 32);
  EXPECT_EQ(sizeof(SamplingProblem), 24);
  EXPECT_EQ(sizeof(SamplingArguments), 96);
  EXPECT_EQ(sizeof(MoeProblem), 200);
  EXPECT_EQ(sizeof(MoeArguments), 160);
  EXPECT_EQ(sizeof(PackProblem), 48);
  EXPECT_EQ(sizeof(FourBitArrays<void>), 24);
  EXPECT_EQ(sizeof(classic::Gpu), 32);
  EXPECT_EQ(sizeof(classic::Config), 24);
  EXPECT_EQ(sizeof(classic::Estimate), 32);
}

// What follows the refusal needs a GPU, so here it is compiled and linked but never runs.
TEST(ReleasedHeaders, PlansRefuseABadProblemByThrowing) {
  const auto use = []<class Plan>(const Plan& plan, const auto& arguments) {
    static_assert(std::is_copy_constructible_v<Plan> && std::is_copy_assignable_v<Plan>);
    plan.launch(arguments, Workspace{nullptr, plan.workspace_bytes()}, Stream{});
    if constexpr (!std::is_same_v<Plan, QuantizePlan>) ADD_FAILURE() << std::string(plan.describe());
    if constexpr (std::is_same_v<Plan, GemmPlan>) ADD_FAILURE() << plan.workspace_bytes(arguments);
    if constexpr (std::is_same_v<Plan, MhcPlan>) ADD_FAILURE() << plan.saved_bytes();
  };
  EXPECT_THROW(use(GemmPlan(GemmProblem{.m = -1}), GemmArguments{}), std::invalid_argument);
  EXPECT_THROW(use(MhcPlan(MhcProblem{.tokens = -1}), MhcArguments{}), std::invalid_argument);
  EXPECT_THROW(use(QuantizePlan(QuantizeProblem{.rows = -1}), QuantizeArguments{}), std::invalid_argument);
  EXPECT_THROW(NormPlan({.rows = -1}, PlanOptions{}).launch(NormArguments{}, Stream{}),
               std::invalid_argument);
  EXPECT_THROW(AttentionPlan({.batch = -1}, PlanOptions{}).launch(AttentionArguments{}, Stream{}),
               std::invalid_argument);
  EXPECT_THROW(AttentionPlan({.batch = -1}).append(AttentionArguments{}, Stream{}), std::invalid_argument);
  EXPECT_THROW(SamplingPlan({.batch = -1}, PlanOptions{}).launch(SamplingArguments{}, Stream{}),
               std::invalid_argument);
  EXPECT_THROW(MoePlan({.tokens = -1}, PlanOptions{}).launch(MoeArguments{}, Workspace{}, Stream{}),
               std::invalid_argument);
  EXPECT_THROW(PackPlan({.n = -1}, PlanOptions{}).pack({}, nullptr, Stream{}), std::invalid_argument);
  static_assert(std::is_constructible_v<GemmPlan, GemmProblem, PlanOptions> &&
                std::is_constructible_v<MhcPlan, MhcProblem, PlanOptions> &&
                std::is_constructible_v<QuantizePlan, QuantizeProblem, PlanOptions>);
  EXPECT_EQ(stats().hits, 0);
}

TEST(ReleasedHeaders, TheClassicModelAnswers) {
  const classic::Gpu card = classic::gpu("h100");
  const GemmProblem problem{512, 4096, 4096};
  EXPECT_EQ(card.sms, 132);
  EXPECT_GT(classic::estimate(card, problem).time_us, 0);
  EXPECT_EQ(classic::estimate(card, problem, classic::Config{}).time_us,
            classic::estimate(card, problem).time_us);
  EXPECT_GT(classic::tflops(card, DType::bf16, 132, 4), 0);
  EXPECT_EQ(classic::prune(card, DType::bf16, {classic::Config{}}), std::vector{classic::Config{}});
}

}  // namespace
}  // namespace warpwright
