#include "longhaul/train/trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "longhaul/base/random.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/plan/choose.hpp"
#include "longhaul/weights/source.hpp"

#include "base/json.hpp"
#include "train/trial_pictures.hpp"

namespace longhaul::train {
namespace {

constexpr int64_t kLongestTrialRow = 140;
constexpr int64_t kLeastTrialHeadGroup = 120;  // so that Ulysses takes the rows in one, two and four groups of heads

// Even one rank holds a fused tensor in parts.
decltype(Trial::state) joined(const decltype(Trial::state)& state) {
  decltype(Trial::state) wholes;
  for (const auto& [key, part] : state) {
    auto found = wholes.find(key);
    if (found == wholes.end()) found = wholes.insert({key, {}});
    Box& box = found->second.box;
    box = {.rows = std::max(box.rows, part.box.row + part.box.rows),
           .columns = std::max(box.columns, part.box.column + part.box.columns)};
  }
  for (const auto& [key, part] : state) {
    auto& [box, values] = wholes.find(key)->second;
    values.resize(box.size());
    for (int64_t row = 0; row < part.box.rows; ++row) {
      std::copy_n(part.values.begin() + row * part.box.columns, part.box.columns,
                  values.begin() + (part.box.row + row) * box.columns + part.box.column);
    }
  }
  return wholes;
}

// Prompts from one token to several chunks of a ring, and answers from one token to more than a window.
std::vector<Row> trial_pairs(const ModelSpec& model, int64_t count, int64_t step) {
  struct Shape {
    int32_t prompt, first, second;
  };
  const std::vector<std::vector<Shape>> shapes{
      {{23, 3, 14}, {1, 5, 2}, {2, 1, 9}}, {{61, 1, 2}}, {{5, 44, 47}, {12, 2, 1}}, {{27, 6, 1}, {26, 3, 4}}};
  std::vector<Row> rows(count);
  uint64_t draws = 0;
  const auto draw = [&](int64_t below) { return static_cast<int32_t>(random_bits(step, draws++) % below); };
  for (int64_t index = 0; index < count; ++index) {
    Row& row = rows[index];
    for (const auto& [prompt, first, second] : shapes[(index + step) % shapes.size()]) {
      std::vector<int32_t> asked(prompt);
      std::ranges::generate(asked, [&] { return draw(model.vocab_size); });
      for (const int32_t length : {prompt + first, prompt + second}) {
        for (int32_t position = 0; position < length; ++position) {
          row.tokens.push_back(position < prompt ? asked[position] : draw(model.vocab_size));
          row.labels.push_back(position < prompt ? kNoLabel : row.tokens.back());
          row.weights.push_back(0.5F * static_cast<float>(1 + draw(3)));
        }
        row.document_lengths.push_back(length);
      }
      row.pairs.push_back({.shared = prompt - 1, .desirable = draw(2)});
    }
  }
  return rows;
}

}  // namespace

ModelSpec trial_model(const std::string& changes) {
  Json config = Json::parse(R"({
      "model_type": "qwen3", "vocab_size": 101, "hidden_size": 48, "intermediate_size": 77, "num_hidden_layers": 4,
      "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": true,
      "attention_bias": true, "pad_token_id": 3})");
  config.merge_patch(Json::parse(changes));
  ModelSpec model = describe_model(config.dump(), "the trial model");
  model.ropes.front().amplitude = 1.1F;
  // No family has all of this: a bias wherever one can be, and windows shorter and longer than the ring's chunks.
  constexpr std::array kWindows{0, 9, 0, 40};
  for (BlockSpec& block : std::exchange(model.blocks, {})) {
    for (SublayerSpec& sublayer : block.sublayers) {
      if (auto* attention = std::get_if<AttentionSpec>(&sublayer.op)) {
        attention->window = kWindows[model.blocks.size() % kWindows.size()];
      } else if (auto* mlp = std::get_if<MlpSpec>(&sublayer.op)) {
        for (LinearSpec& linear : mlp->inputs) linear.bias = true;
        mlp->output.bias = true;
      }
    }
    model.add_block(std::move(block));
  }
  return model;
}

ModelSpec trial_mixture() {
  return trial_model(Json{{"model_type", "qwen3_moe"},
                          {"num_hidden_layers", 2},
                          {"num_experts", kTrialExperts},
                          {"num_experts_per_tok", kTrialExperts},
                          {"moe_intermediate_size", 8}}
                         .dump());
}

RunConfig trial_config() {
  RunConfig run = default_config();
  run.global_batch_size = 5;
  run.learning_rate = 3e-3;
  run.adam_epsilon = 1e-2;
  run.loss_chunk_tokens = 23;
  run.pipeline_model_parallel_size = run.zero_stage = run.micro_batch_size = 1;
  run.offload_activations = run.offload_optimizer = false;
  return run;
}

std::vector<Row> trial_rows(const ModelSpec& model, int64_t count, int64_t step) {
  const std::vector<std::vector<int32_t>> shapes{{53, 2, 17, 1, 31}, {127}, {2}, {3, 64, 5}, {29, 29}, {7, 11, 13, 97}};
  std::vector<Row> rows(count);
  uint64_t draws = 0;
  const auto draw = [&](int64_t below) { return static_cast<int32_t>(random_bits(step, draws++) % below); };
  for (int64_t index = 0; index < count; ++index) {
    Row& row = rows[index];
    row.document_lengths = shapes[(index + step) % shapes.size()];
    for (const int32_t length : row.document_lengths) {
      const int32_t prompt = std::max(1, draw(3) == 0 ? length - 1 : draw(length));
      for (int32_t position = 0; position < length; ++position) {
        row.tokens.push_back(draw(model.vocab_size));
        row.labels.push_back(position < prompt ? kNoLabel : row.tokens.back());
        row.weights.push_back(0.5F * static_cast<float>(1 + draw(3)));
      }
    }
    if (model.tower) add_trial_pictures(*model.tower, index, step, row);
  }
  return rows;
}

weights::Source trial_weights() { return weights::random_source(default_config().seed, 0.15, true); }

Trial run_trial(const RunConfig& run, const ModelSpec& model, int steps, const cluster::Communicator& ranks,
                const kernels::Device& device, comm::Transport& transport, int period, const weights::Source& weights,
                const std::optional<FrozenSpec>& teacher, const std::vector<int>& node_of_rank) {
  const Workload work{.run = run,
                      .model = model,
                      .global_batch = run.global_batch_size,
                      .rows = full_rows(kLongestTrialRow),
                      .on_gpu = device.place().is_cuda(),
                      .offload_piece_values = 4096,
                      .frozen = teacher,
                      .least_head_group = kLeastTrialHeadGroup};
  const Allocation allocation{
      .node_of_rank = node_of_rank.empty() ? fill_nodes(ranks.size(), ranks.size()) : node_of_rank,
      .on_gpu = work.on_gpu,
      .device_memory = static_cast<double>(run.device_memory.value_or(INT64_MAX)),
      .rates = work.on_gpu ? usual_gpu_model().rates : cpu_rates(1)};
  const Layout layout = choose_layout(work, allocation).taken().layout;
  Trainer trainer(work, layout, ranks, device, transport);
  Trial trial{.frozen_digest = trainer.load(weights, weights)};
  if (teacher) trial.frozen_digest += trainer.load_frozen_model(weights::random_source(run.seed + 1, 0.3, true));
  for (int step = 0; step < steps; ++step) {
    const std::vector<Row> rows =
        (trains_pairs(run) ? trial_pairs : trial_rows)(model, run.global_batch_size, step % period);
    StepRows batch{.read = [&](int64_t index) { return rows[index]; }, .step = step, .patches = trial_patches(model)};
    for (const Row& row : rows) batch.sizes.push_back(size_of(row));
    bool give_up = step == 0;  // once, where the step is long enough; that must leave no trace
    Interruption meeting{2 + step, [&](double) {
                           ranks.barrier("meeting within a step");
                           return std::exchange(give_up, false);
                         }};
    std::optional<StepResult> result;
    while (!result) result = trainer.compute_gradient(batch, meeting);
    trial.steps.push_back(*result);
    trainer.apply_gradient(*result, run.learning_rate, step + 1,
                           std::ranges::count(trial.steps, false, &StepResult::has_pictures));
    if (!node_of_rank.empty()) {  // ranks with fewer rows then meet the others before they have used the new weights
      meeting.interval = 1;
      give_up = false;
    }
    if (step == 0) trial.evaluation = trainer.evaluate(batch, meeting).value_or(StepResult{});
  }
  for (const checkpoint::Region& region : trainer.regions(true, true)) {
    const std::shared_ptr<const float> values = region.values();
    trial.state.insert({{region.name, region.slot}, {region.box, {values.get(), values.get() + region.box.size()}}});
  }
  return trial;
}

double trial_error(const Trial& trial, const Trial& one_rank, const cluster::Communicator& ranks) {
  const auto wholes = joined(one_rank.state);
  std::vector<double> sums;  // for each tensor and slot: squared differences, squared values, values
  for (const auto& [key, whole] : wholes) {
    double differences = 0, squares = 0, count = 0;
    for (auto [part, end] = trial.state.equal_range(key); part != end; ++part) {
      const auto& [box, values] = part->second;
      for (int64_t at = 0; at < box.size(); ++at) {
        const double wanted =
            whole.values[(box.row + at / box.columns) * whole.box.columns + box.column + at % box.columns];
        differences += (values[at] - wanted) * (values[at] - wanted);
        squares += wanted * wanted;
        count += 1;
      }
    }
    sums.insert(sums.end(), {differences, squares, count});
  }
  ranks.sum("comparing a trial", sums);

  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::array worst{0.0};
  const auto note = [&](double error) { worst[0] = std::max(worst[0], std::isnan(error) ? kInfinity : error); };
  const double* sum = sums.data();
  for (const auto& [key, whole] : wholes) {
    if (sum[2] != static_cast<double>(whole.box.size())) note(kInfinity);
    if (sum[0] != 0) note(std::sqrt(sum[0] / sum[1]));  // an unused expert's moments are all zero
    sum += 3;
  }
  for (size_t step = 0; step < one_rank.steps.size(); ++step) {
    note(std::abs(trial.steps[step].loss / one_rank.steps[step].loss - 1));
    note(std::abs(trial.steps[step].gradient_norm / one_rank.steps[step].gradient_norm - 1));
  }
  note(std::abs(trial.evaluation.loss / one_rank.evaluation.loss - 1));
  note(trial.frozen_digest == one_rank.frozen_digest ? 0 : kInfinity);
  ranks.max("comparing a trial", worst);
  return worst[0];
}

}  // namespace longhaul::train
