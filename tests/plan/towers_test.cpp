#include <gmock/gmock.h>

#include "longhaul/plan/choose.hpp"
#include "longhaul/plan/picture_shard.hpp"

#include "arch/tower_tuning.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Tiles of 2 x 3 tokens, each after a marker.
Picture picture_at(int32_t begin, int32_t tiles, uint64_t stamp = 0) {
  Picture picture{.stamp = stamp, .rows = 4, .columns = 6, .merge = 2, .begin = begin, .length = 7 * tiles + 1};
  for (int32_t tile = 0; tile < tiles; ++tile) picture.tile_starts.push_back(7 * tile + 1);
  return picture;
}

Row row_of(const std::vector<int32_t>& lengths, const std::vector<Picture>& pictures) {
  Row row{.document_lengths = lengths, .pictures = pictures};
  for (const int32_t length : lengths) row.tokens.resize(row.tokens.size() + length);
  row.labels.assign(row.tokens.size(), kNoLabel);
  return row;
}

TokenShard shard_of(const std::vector<Row>& rows, const Mesh& mesh, int rank, const std::vector<int32_t>& shared = {}) {
  return shard_with_pictures(rows, mesh, rank, [&](int peer) { return shard_tokens(rows, mesh, peer, 1, {}, shared); },
                             {});
}

TEST(PictureShard, PositionsStartAnewInEachDocument) {
  const TokenShard shard = shard_of({row_of({10, 2}, {picture_at(1, 1)})}, {}, 0);
  const std::vector<int64_t> wanted{0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 2, 2, 4, 2, 3, 2,
                                    2, 3, 3, 2, 3, 4, 5, 5, 5, 6, 6, 6, 0, 0, 0, 1, 1, 1};
  EXPECT_EQ(shard.axis_positions, wanted);
  EXPECT_THAT(shard.pictures->places, ElementsAre(2, 3, 4, 5, 6, 7));
}

TEST(PictureShard, PeersShareTheTilesAndDecodeOnlyTheirOwnPictures) {
  const std::vector<Row> rows{row_of({50}, {picture_at(2, 6, 1)}), row_of({20}, {picture_at(0, 2, 2)})};
  const Mesh mesh{.sizes = {2, 1, 2, 1, 2}};
  std::vector<TokenShard> shards;
  shards.reserve(mesh.ranks());
  for (int rank = 0; rank < mesh.ranks(); ++rank) shards.push_back(shard_of(rows, mesh, rank));
  size_t placed = 0;
  for (int rank = 0; rank < 4; ++rank) {
    const PictureShard &first = *shards[rank].pictures, &later = *shards[rank + 4].pictures;
    EXPECT_EQ(first.tiles.size(), 2U);
    EXPECT_THAT(pictures_of_rank(rows, mesh, rank), ElementsAre(rows[rank / 3].pictures[0]));
    EXPECT_THAT(pictures_of_rank(rows, mesh, rank + 4), IsEmpty());
    EXPECT_EQ(later.places, first.places);
    for (int peer = 0; peer < 4; ++peer)
      EXPECT_EQ(first.sent_counts[peer], shards[peer].pictures->received_counts[rank]);
    placed += first.places.size();
  }
  EXPECT_EQ(placed, 8U * 6);
}

TEST(PictureShard, APairsPictureIsEncodedOnce) {
  Row row = row_of({12, 11}, {picture_at(1, 1), picture_at(13, 1)});
  row.pairs = {{.shared = 9}};
  const TokenShard apart = shard_of({row}, {}, 0), joined = shard_of({row}, {}, 0, {0, 9});
  EXPECT_EQ(apart.pictures->tiles.size(), 1U);
  EXPECT_THAT(apart.pictures->sent, ElementsAre(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5));
  EXPECT_THAT(joined.pictures->sent, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(joined.axis_positions.back(), apart.axis_positions.back());
}

// SmolVLM-256M, on rows of 4,096 tokens with so many tiles.
Workload workload(int64_t tiles, bool trains) {
  Workload work{.run = default_config(), .global_batch = 1};
  work.model = describe_model(R"({"model_type": "idefics3", "scale_factor": 4, "image_token_id": 7,
      "text_config": {"vocab_size": 49280, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
          "num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192},
      "vision_config": {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}})",
                              "config.json");
  work.run.freeze_vit = work.run.freeze_aligner = !trains;
  apply_tower_keys(work.run, work.model);
  work.rows = measure_rows(8, [&](int64_t) {
    return RowSize{.tokens = 4096,
                   .targets = 100,
                   .squared_lengths = 4096 * 4096,
                   .patches = tiles << 10U,
                   .squared_patches = tiles << 20U};
  });
  return work;
}

Candidate plan(const Workload& work, double memory = 1e12, int ranks = 1) {
  return choose_layout(work, {.node_of_rank = fill_nodes(ranks, ranks), .device_memory = memory, .rates = cpu_rates(1)})
      .taken();
}

TEST(TowerPlan, AFrozenTowerCostsItsWeightsAndOnlyWithPictures) {
  Workload bare = workload(0, false);
  bare.model.tower.reset();
  const Candidate none = plan(bare), unused = plan(workload(0, false));
  EXPECT_EQ(unused.memory.total(), none.memory.total());
  EXPECT_EQ(unused.time.total(), none.time.total());

  const Candidate few = plan(workload(6, false)), many = plan(workload(60, false));
  EXPECT_EQ(few.memory.weights - none.memory.weights, 4 * (86'433'024 + 7'077'888));
  EXPECT_LT(many.memory.total() - few.memory.total(), 54 * 64 * 576 * 4 * 3 + 1);  // only the tokens that it makes
  EXPECT_GT(many.time.total(), 2 * few.time.total());
}

TEST(TowerPlan, ItsBlocksAreRecomputedByTheirOwnKey) {
  Workload work = workload(17, true);
  const Candidate roomy = plan(work);
  EXPECT_EQ(describe_recomputation(roomy.layout.stages[0]), "no recomputation");
  work.run.gradient_checkpointing = false;
  const Candidate tight = plan(work, roomy.memory.total());
  EXPECT_TRUE(tight.fits);
  EXPECT_THAT(describe_recomputation(tight.layout.stages[0]), HasSubstr("of 12 tower blocks"));
  work.run.vit_gradient_checkpointing = true;
  EXPECT_THAT(plan(work).layout.stages[0].tower_keep, Each(Keep::attention));
  work.run.vit_gradient_checkpointing = false;
  work.run.gradient_checkpointing = true;
  EXPECT_THAT(plan(work, 1).layout.stages[0].tower_keep, Each(Keep::everything));
}

TEST(TowerPlan, TheFirstStageTakesFewerLayers) {
  const auto first_layers = [](int64_t tiles) {
    Workload work = workload(tiles, true);
    work.run.pipeline_model_parallel_size = 2;
    return plan(work, 1e12, 2).layout.stages[0].stage.layers();
  };
  EXPECT_EQ(first_layers(0), 15);
  EXPECT_EQ(first_layers(17), 1);
}

TEST(TowerKeys, ThoseThatCannotTakeEffectAreRefused) {
  const auto refusal = [](const std::function<void(RunConfig&)>& change) {
    Workload work = workload(0, false);
    change(work.run);
    return test::refusal([&] {
      apply_tower_keys(work.run, work.model);
      check_tuning(work.tuning(), work.model);
    });
  };
  EXPECT_THAT(refusal([](RunConfig& run) { run.vit_lr = 1e-4; }), HasSubstr("freeze_vit"));
  EXPECT_THAT(refusal([](RunConfig& run) { run.freeze_llm = true; }), HasSubstr("nothing to train"));
  EXPECT_THAT(refusal([](RunConfig& run) {
                run.tuner_type = "lora";
                run.freeze_aligner = false;
                run.target_modules = {"q_proj"};
              }),
              HasSubstr("add some of proj"));
}

}  // namespace
}  // namespace longhaul
