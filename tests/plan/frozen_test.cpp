// What a teacher, or a stream's reference, does to the choice of a layout.
#include <gmock/gmock.h>

#include "longhaul/base/text.hpp"

#include "plan/models.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using test::chosen;
using test::eight_billion;
using test::gpus;
using testing::HasSubstr;

ModelSpec llama(int64_t hidden_size, int64_t layers, int64_t heads, int64_t kv_heads) {
  return describe_model(str(R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": )", hidden_size,
                            R"(, "intermediate_size": )", hidden_size * 7 / 2, R"(, "num_hidden_layers": )", layers,
                            R"(, "num_attention_heads": )", heads, R"(, "num_key_value_heads": )", kv_heads, '}'),
                        "config.json");
}

Workload taught(const ModelSpec& student, const ModelSpec& teacher, std::vector<std::string> words = {},
                int64_t length = 4096) {
  words.insert(words.end(), {"--rlhf_type=gkd", "--teacher_model=teacher"});
  Workload work = test::workload(length, words, student);
  work.frozen = teacher_of(student, teacher);
  return work;
}

TEST(FrozenModel, ItsWeightsAreCountedAndShardedAtStage3) {
  const ModelSpec student = llama(2048, 16, 32, 8);
  const auto bytes = 2 * static_cast<double>(eight_billion().parameters());
  for (const auto& [stage, share] : {std::pair{"--zero_stage=2", 1.0}, {"--zero_stage=3", 1.0 / 8}}) {
    const std::vector<std::string> words{stage, "--sequence_parallel_size=1", "--micro_batch_size=1"};
    Workload with_reference = test::workload(4096, words, student);
    const MemoryEstimate alone = chosen(with_reference, gpus(8)).memory;
    const MemoryEstimate memory = chosen(taught(student, eight_billion(), words), gpus(8)).memory;
    EXPECT_DOUBLE_EQ(memory.weights, alone.weights + share * bytes);
    EXPECT_EQ(memory.optimizer, alone.optimizer);
    EXPECT_GT(memory.workspace, alone.workspace + 4096.0 * 128256 * 2);  // a second chunk of logits
    with_reference.frozen = {.role = "reference", .model = student};
    EXPECT_DOUBLE_EQ(chosen(with_reference, gpus(8)).memory.total(), alone.total() + alone.weights);
  }
}

TEST(FrozenModel, ItsForwardPassTakesAThirdOfTheTimeOfTrainingIt) {
  const std::vector<std::string> words{"--sequence_parallel_size=1", "--global_batch_size=256"};
  const double alone = chosen(test::workload(4096, words), gpus(8, 400e9)).time.compute;
  EXPECT_NEAR(chosen(taught(eight_billion(), eight_billion(), words), gpus(8, 400e9)).time.compute / alone, 4.0 / 3,
              0.03);
}

TEST(FrozenModel, AStreamHoldsAgainOnlyWhatTrainsUnlessItsReferenceIsNamed) {
  const auto more_weights = [](const std::vector<std::string>& words) {
    Workload work = test::workload(4096, words);
    const double alone = chosen(work, gpus(1, 400e9)).memory.weights;
    work.frozen = {.role = "reference", .model = work.model};
    return chosen(work, gpus(1, 400e9)).memory.weights / alone - 1;
  };
  EXPECT_DOUBLE_EQ(more_weights({"--rlhf_type=dpo"}), 1);
  EXPECT_NEAR(more_weights({"--rlhf_type=dpo", "--tuner_type=lora"}), 0.0026, 0.0002);  // 21M of 8,030M
  EXPECT_NEAR(more_weights({"--rlhf_type=dpo", "--tuner_type=lora", "--ref_model=other"}), 1, 0.003);
}

TEST(FrozenModel, KtosBaselineAndAStreamsReferenceEachTakeAForwardPass) {
  const auto seconds = [](const std::string& type, bool with_reference) {
    Workload work = test::workload(4096, {"--rlhf_type=" + type, "--global_batch_size=256", "--micro_batch_size=1"});
    if (with_reference) work.frozen = {.role = "reference", .model = work.model};
    return chosen(work, gpus(1, 400e9)).time.compute;
  };
  const double pairs = seconds("dpo", false);
  EXPECT_NEAR(seconds("dpo", true) / pairs, 4.0 / 3, 0.04);
  EXPECT_NEAR(seconds("kto", false) / pairs, 4.0 / 3, 0.04);
  EXPECT_NEAR(seconds("kto", true) / pairs, 2, 0.08);  // the reference scores both sequences
}

TEST(FrozenModel, ALargeTeacherIsDividedUntilItFits) {
  const ModelSpec student = llama(2048, 16, 32, 8), teacher = llama(8192, 80, 64, 8);
  EXPECT_EQ(chosen(test::workload(4096, {}, student), gpus(8)).layout.describe(), "data 8, ZeRO 1");
  const Candidate taken = chosen(taught(student, teacher), gpus(8));
  EXPECT_TRUE(taken.fits);
  EXPECT_GT(taken.memory.weights, 2 * static_cast<double>(teacher.parameters()) / 8);
  EXPECT_EQ(taken.layout.stages.back().frozen_stage.end_layer, 80);
  EXPECT_FALSE(chosen(taught(student, teacher), gpus(1)).fits);
}

TEST(FrozenModel, AMeshMustSuitBothModels) {
  const ModelSpec teacher = llama(768, 3, 6, 2);
  const auto mesh_of = [&](const std::string& word) {
    const Workload work = taught(eight_billion(), teacher, {word});
    return plan_mesh(work.run, work.model, 8, work.frozen);
  };
  EXPECT_EQ(mesh_of("--sequence_parallel_size=8").describe(), "ring 4 x Ulysses 2");
  EXPECT_THAT(test::refusal([&] { mesh_of("--tensor_model_parallel_size=4"); }),
              HasSubstr("the teacher's 6 attention heads"));
  EXPECT_THAT(test::refusal([&] { mesh_of("--pipeline_model_parallel_size=4"); }),
              HasSubstr("the teacher has only 3 layers"));
  for (const Mesh& mesh : allowed_meshes(eight_billion(), 8, 8, teacher_of(eight_billion(), teacher))) {
    EXPECT_LE(mesh.size(Axis::tensor) * mesh.size(Axis::ulysses), 2);
    EXPECT_LE(mesh.size(Axis::pipeline), 2);
  }
}

}  // namespace
}  // namespace longhaul
