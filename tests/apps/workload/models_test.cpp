#include <filesystem>

#include "apps/workload/model.hpp"
#include "configs.hpp"
#include "sources.hpp"

namespace warpwright::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

Lines at(std::int64_t tokens, const std::string& model, ShapeOptions options = {}) {
  options.tokens = {tokens};
  return products(load_workload({model}, options));
}

std::vector<std::int64_t> windows(const Model& model) {
  std::vector<std::int64_t> result;
  result.reserve(model.layers.size());
  for (const Layer& layer : model.layers) result.push_back(layer.attention.window);
  return result;
}

TEST(ModelProducts, FuseWhatReadsOneInput) {
  EXPECT_THAT(at(16, "llama-3.1-8b"), ElementsAre("32 of 16x6144x4096 nt bf16", "32 of 16x4096x4096 nt bf16",
                                                  "32 of 16x28672x4096 nt bf16",
                                                  "32 of 16x4096x14336 nt bf16", "16x128256x4096 nt bf16"));
}

std::vector<std::string> calls_of(const Workload& workload) {
  std::vector<std::string> calls;
  for (const WorkItem& item : workload.items) {
    for (const AcceleratedCall& call : item.accelerated)
      calls.push_back(call.name + ": " + describe(call.problem));
  }
  return calls;
}

TEST(ModelProducts, SayHowAccelerateCallsThem) {
  EXPECT_THAT(calls_of(load_workload({"Llama-3.1-8B"}, {.tokens = {512}})),
              ElementsAre("qkv (fused): 512x6144x4096 nt bf16 parts=4096+1024+1024",
                          "attention_out (fused): 512x4096x4096 nt bf16 +C",
                          "gate_up (fused): 512x28672x4096 nt bf16 swiglu parts=14336+14336",
                          "down (fused): 512x4096x14336 nt bf16 +C"));
  const std::string step = "head (generate): 1x128256x4096 nt bf16 norm constant-B";
  EXPECT_THAT(calls_of(load_workload({"Llama-3.1-8B"}, {.tokens = {1}})), Contains(step));
  EXPECT_THAT(calls_of(load_workload({"Llama-3.1-8B"}, {.tokens = {1}, .tp = 2})),
              testing::Each(testing::Not(testing::HasSubstr("generate"))));
  EXPECT_THAT(calls_of(load_workload({"gemma-2-9b"}, {.tokens = {16}})),
              Contains("gate_up (fused): 16x14336x3584 nt bf16 gelu_tanh"));
  EXPECT_TRUE(calls_of(read(config("phi3"))).empty());
}

TEST(ModelProducts, IncludeTheStepOfAMixture) {
  EXPECT_THAT(calls_of(load_workload({"gpt-oss-20b"}, {.tokens = {1}})),
              testing::IsSupersetOf({"attention_out (generate): 1x2880x4096 nt bf16 constant-B bias +C",
                                     "router (generate): 1x32x2880 nt bf16 norm constant-B bias"}));
}

TEST(ModelProducts, OfGenerateCastForALargeFp8WeightFromFewerRows) {
  const std::string model = R"({"model_type":"llama","hidden_size":4096,"intermediate_size":14336,
      "num_hidden_layers":1,"num_attention_heads":32,"vocab_size":1024,
      "quantization_config":{"quant_method":"fp8","weight_block_size":[128,128]}})";
  EXPECT_THAT(calls_of(read(model, {.tokens = {16, 32}})),
              testing::AllOf(Contains(HasSubstr("(generate): 16x28672x4096 nt bf16*e4m3")),
                             Contains(HasSubstr("(generate): 32x28672x4096 nt e4m3")),
                             Contains(HasSubstr("(generate): 32x4096x4096 nt bf16*e4m3"))));
}

TEST(ModelProducts, SayHowABlockOfExpertsIsCalled) {
  EXPECT_THAT(
      calls_of(load_workload({"gpt-oss-20b"}, {.tokens = {512}, .training = true, .ep = 2})),
      testing::IsSupersetOf({"expert_gate_up (as called): 2048x5760x2880 nn bf16 experts=16 bias",
                             "expert_gate_up wgrad (as called): 16x2880x5760x2048 tn bf16 grouped-K"}));
  EXPECT_THAT(calls_of(load_workload({"mixtral-8x7b"}, {.tokens = {1}, .tp = 2})),
              Contains("expert_down (as called): 2x4096x7168 nt bf16 experts=8 constant-B"));
}

TEST(ModelProducts, AreNarrowOnlyWhereTheKernelsReadTheWeight) {
  const auto calls = [](const std::string& members) {
    return calls_of(read(config("llama", R"("quantization_config":{)" + members + "}")));
  };
  EXPECT_THAT(calls(R"("quant_method":"gptq","bits":4,"group_size":-1)"),
              Contains(HasSubstr("bf16*int4/128/fp16")));
  for (const char* members :
       {R"("quant_method":"gptq","bits":8)", R"("quant_method":"gptq","bits":4,"group_size":16)",
        R"("quant_method":"awq","bits":4,"version":"GEMV")", R"("quant_method":"mxfp4")",
        R"("quant_method":"fp8","fmt":"e5m2")"})
    EXPECT_THAT(calls(members), testing::Not(Contains(HasSubstr("*")))) << members;
}

TEST(ModelProducts, AreOneRanksShare) {
  EXPECT_THAT(at(1, "llama-3.1-70b", {.tp = 8}),
              ElementsAre("80 of 1x1280x8192 nt bf16", "80 of 1x8192x1024 nt bf16",
                          "80 of 1x7168x8192 nt bf16", "80 of 1x8192x3584 nt bf16", "1x16032x8192 nt bf16"));
  EXPECT_EQ(at(1, "llama-3.1-70b", {.tp = 16})[0],
            "80 of 1x768x8192 nt bf16");  // a whole key-value head each
  EXPECT_EQ(products(config("llama"), {.tokens = {1}, .tp = 2}).back(), "1x501x256 nt bf16");
  EXPECT_THAT([] { at(1, "llama-3.1-8b", {.tp = 3}); },
              RefusesWith("3 does not divide the model's 32 attention heads"));
}

TEST(ModelProducts, HaveTwoGradientsInTraining) {
  EXPECT_THAT(at(512, "llama-3.1-8b", {.dtype = DType::fp16, .training = true}),
              testing::IsSupersetOf({"32 of 512x4096x14336 nt fp16", "32 of 512x14336x4096 nn fp16",
                                     "32 of 4096x14336x512 tn fp16"}));
}

TEST(ModelProducts, GiveExpertsOneGroupedProduct) {
  EXPECT_THAT(at(1, "mixtral-8x7b"), Contains("32 of 2x28672x4096 nt bf16 experts=8"));
  const auto trained = products(load_workload({"mixtral-8x7b"}, {.tokens = {512}, .training = true}));
  EXPECT_THAT(trained, Contains("32 of 1024x4096x14336 nt bf16 experts=8"));
  EXPECT_THAT(trained, Contains("32 of 1024x14336x4096 nn bf16 experts=8"));
  EXPECT_THAT(trained, Contains("32 of 8x4096x14336x128 tn bf16"));
}

TEST(ModelProducts, AreOneRanksShareOfTheExperts) {
  EXPECT_THAT(at(16, "mixtral-8x7b", {.ep = 4}), Contains("32 of 32x28672x4096 nt bf16 experts=2"));
  EXPECT_THAT(at(16, "mixtral-8x7b", {.ep = 8}), Contains("32 of 32x28672x4096 nt bf16 experts=1"));
  EXPECT_THAT([] { at(1, "mixtral-8x7b", {.ep = 3}); },
              RefusesWith("3 does not divide the model's 8 experts"));
  EXPECT_THAT(load_workload({"llama-2-7b"}, {.ep = 2}), WarnsOf("routed experts alone"));
}

TEST(ModelProducts, InEightBitsFuseSwigluForExpertsAlone) {
  EXPECT_THAT(calls_of(load_workload({"mixtral-8x7b"}, {.tokens = {4}, .dtype = DType::e4m3})),
              ElementsAre("expert_gate_up (fused): 8x28672x4096 nt e4m3 row-scaled experts=8 swiglu"));
}

TEST(ModelProducts, LeaveOutTheBiasOfExperts) {
  const Workload workload = load_workload({"gpt-oss-20b"}, {.tokens = {1}});
  EXPECT_THAT(products(workload), Contains("24 of 4x5760x2880 nt bf16 experts=32"));
  EXPECT_TRUE(workload.skipped.empty());
}

TEST(ModelProducts, DoTheWorkOfTheActiveWeights) {
  for (const std::string_view name : builtin_model_names()) {
    double total = 0;
    for (const WorkItem& item :
         load_workload({std::string(name)}, {.tokens = {4096}, .training = true}).items) {
      total += flops(item.problem) * static_cast<double>(item.count);
    }
    EXPECT_DOUBLE_EQ(total, 6.0 * 4096 * static_cast<double>(load_model(std::string(name)).active_weights()))
        << name;
  }
}

TEST(ModelProducts, RefuseImpossibleOptions) {
  EXPECT_THAT([] { at(0, "llama-2-7b"); }, RefusesWith("tokens must be from 1"));
  EXPECT_THAT([] { at(1, "llama-2-7b", {.tp = -2}); }, RefusesWith("not -2"));
  EXPECT_EQ(products(load_workload({"llama-2-7b"}, {.tokens = {8, 8}})), at(8, "llama-2-7b"));
}

TEST(Config, GivesEachLayerItsWindow) {
  EXPECT_THAT(windows(model_of(config("gemma2", R"("sliding_window":64)"))), ElementsAre(64, 0, 64, 0));
  EXPECT_THAT(windows(model_of(config("mistral", R"("sliding_window":64)"))), ElementsAre(64, 64, 64, 64));
  EXPECT_THAT(windows(model_of(config("mistral", R"("sliding_window":null)"))), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(windows(model_of(config("qwen2", R"("sliding_window":64)"))), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(windows(model_of(
                  config("qwen2", R"("sliding_window":64,"use_sliding_window":true,"max_window_layers":3)"))),
              ElementsAre(0, 0, 0, 64));
  EXPECT_THAT(windows(model_of(config("exaone4", R"("sliding_window":64,"sliding_window_pattern":"LLG")"))),
              ElementsAre(64, 64, 0, 64));
}

// These families' code is not part of transformers. The totals are their makers' rounded ones.
TEST(Config, ReadsSpellingsOfRemoteCode) {
  const std::vector<std::pair<std::string, double>> cases{
      {R"({"model_type":"chatglm","hidden_size":4096,"num_layers":40,"num_attention_heads":32,"kv_channels":128,"ffn_hidden_size":13696,
           "multi_query_attention":true,"multi_query_group_num":2,"padded_vocab_size":151552,"add_qkv_bias":true})",
       9.4e9},
      {R"({"model_type":"qwen","hidden_size":4096,"num_hidden_layers":32,"num_attention_heads":32,"intermediate_size":22016,
           "vocab_size":151936,"no_bias":true})",
       7.72e9},
      {R"({"model_type":"dbrx","d_model":6144,"n_layers":40,"n_heads":48,"vocab_size":100352,"attn_config":{"kv_n_heads":8},
           "ffn_config":{"ffn_hidden_size":10752,"moe_num_experts":16,"moe_top_k":4}})",
       132e9},
      {R"({"model_type":"longcat_flash","hidden_size":6144,"num_layers":28,"num_attention_heads":64,"vocab_size":131072,
           "ffn_hidden_size":12288,"expert_ffn_hidden_size":2048,"n_routed_experts":512,"zero_expert_num":256,"moe_topk":12,
           "kv_lora_rank":512,"q_lora_rank":1536,"qk_nope_head_dim":128,"qk_rope_head_dim":64,"v_head_dim":128})",
       560e9}};
  for (const auto& [text, total] : cases)
    EXPECT_NEAR(static_cast<double>(model_of(text).parameters()) / total, 1, 0.005) << text;
}

TEST(Config, ReadsLayersThatDifferOneByOne) {
  EXPECT_THAT(
      products(
          R"({"model_type":"nemotron-nas","hidden_size":256,"num_hidden_layers":2,"num_attention_heads":8,"vocab_size":99,
      "block_configs":[{"attention":{"n_heads_in_group":4},"ffn":{"ffn_mult":5.25}},{"attention":{"no_op":true},"ffn":{"ffn_mult":1.0}}]})",
          {.tokens = {1}}),
      ElementsAre("1x384x256 nt bf16", "2 of 1x256x256 nt bf16", "1x2048x256 nt bf16", "1x256x1024 nt bf16",
                  "1x512x256 nt bf16", "1x99x256 nt bf16"));
}

TEST(Config, FillsInANestedModelButNotALoneOne) {
  EXPECT_EQ(model_of(R"({"model_type":"llava","text_config":{"model_type":"llama"}})").parameters(),
            load_model("llama-2-7b").parameters());
  EXPECT_THAT(refusal(R"({"model_type":"llama"})"), HasSubstr("has no \"hidden_size\""));
}

TEST(Config, SaysWhatItAssumesOfAnUnknownFamily) {
  const Workload workload = read(config("novel", R"("adapter_rank":16)"));
  EXPECT_EQ(products(workload), products(config("llama")));
  EXPECT_THAT(workload, WarnsOf("'novel' is not known"));
  EXPECT_THAT(workload, WarnsOf("not understood: adapter_rank"));
}

TEST(Config, DoubtsAKnownFamilyWithSizesOrGatesThatItDoesNotRead) {
  EXPECT_FALSE(model_of(config("llama", R"("rope_theta":500000,"use_cache":true)")).uncertain);
  for (const char* member :
       {R"("side_rank":16)", R"("use_novel_gate":true)", R"("add_cross_attention":true)"})
    EXPECT_TRUE(model_of(config("llama", member)).uncertain) << member;
  EXPECT_THAT(read(config("llama", R"("side_rank":16)")), WarnsOf("not understood: side_rank"));
}

TEST(Config, ReadsNarrowExpertsAndOutputGates) {
  const std::string text =
      config("kimi_linear", R"("num_experts":8,"num_experts_per_token":2,"moe_intermediate_size":48,
      "routed_expert_hidden_size":96,"kv_lora_rank":32,"qk_nope_head_dim":16,"qk_rope_head_dim":8,"v_head_dim":20,
      "mla_use_output_gate":true,"linear_attn_config":{"kda_layers":[1,2,3],"num_heads":5,"head_dim":16,"use_full_rank_gate":true})");
  EXPECT_FALSE(model_of(text).uncertain);
  EXPECT_THAT(products(text, {.tokens = {1}}),
              testing::IsSupersetOf({"3 of 2x96x96 nt bf16 experts=8", "3 of 2x96x48 nt bf16 experts=8",
                                     "3 of 1x256x96 nt bf16", "3 of 1x80x256 nt bf16", "1x160x256 nt bf16"}));
}

TEST(Config, TakesANewNameOfALayerTypeAsTheOld) {
  const auto with_layers = [](const std::string& type) {
    return model_of(config(
        "deepseek_v32",
        R"("num_hidden_layers":1,"index_n_heads":4,"index_head_dim":32,"layer_types":[")" + type + "\"]"));
  };
  EXPECT_EQ(with_layers("indexed_attention").parameters(),
            with_layers("deepseek_sparse_attention").parameters());
}

TEST(Config, ReadsJsonAsItIsReallyWritten) {
  EXPECT_EQ(
      products(
          "// mine\n" +
          config("llama",
                 "\"limit\":[0.0,Infinity], /* c */ \"head_dim\":32.0, \"path\":\"C:\\models\\m\xE9\",")),
      products(config("llama")));
}

TEST(Config, IsRefusedWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {config("llama", R"("head_dim":"wide")"), "\"head_dim\" is 'wide', but must be a whole number"},
      {config("llama", R"("hidden_size":-4)"), "\"hidden_size\" is '-4'"},
      {config("llama", R"("num_key_value_heads":3)"), "3 key-value heads"},
      {config("llama", R"("num_attention_heads":7)"), "7 attention heads do not divide"},
      {config("llama", R"("num_hidden_layers":1000000)"), "the limit is 1000"},
      {config("llama", R"("layer_types":["full_attention","odd","odd","odd"])"),
       "layer 1 is of the type 'odd'"},
      {config("llama", R"("layer_types":["full_attention"])"), "fewer than the model has layers"},
      {config("llama", R"("head_dim":16000000)"), "no real model"},
      {config("mixtral", R"("num_experts_per_tok":9)"), "there are only 8"},
      {config("t5", R"("is_encoder_decoder":true)"), "encoder-decoder"},
      {config("zamba2"), "'zamba2' is not understood"},
      {R"({"name":"a package"})", "neither a model config"},
      {"{\n\"a\": 1\n\"b\": 2}", "line 3: is not valid JSON"},
      {R"({"hidden_size": 40)", "cut off"},
      {"{\"a\":" + std::string(100'000, '['), "nested over 200 deep"}};
  for (const auto& [text, cause] : cases) EXPECT_THAT(refusal(text), HasSubstr(cause));
}

TEST(ModelSource, MayBeAFolderOrOneOfTheCache) {
  const TemporaryFolder folder;
  const auto snapshot = folder.path() / "snapshots" / "abc";
  EXPECT_THAT([&] { load_model(folder.path()); }, RefusesWith("has no config.json"));
  std::filesystem::create_directories(snapshot);
  std::filesystem::create_directories(folder.path() / "refs");
  std::ofstream(snapshot / "config.json") << config("llama");
  std::ofstream(folder.path() / "refs" / "main") << "abc";
  EXPECT_EQ(load_model(snapshot).name, "abc");
  EXPECT_EQ(load_model(folder.path()).hidden, 256);
  EXPECT_THAT([] { load_model("llama-9"); }, RefusesWith("llama-3.1-8b"));
}

}  // namespace
}  // namespace warpwright::test
