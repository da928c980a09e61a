#include "longhaul/train/trainer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "longhaul/arch/balancing.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/objective/distillation.hpp"
#include "longhaul/plan/micro_batches.hpp"

namespace longhaul::train {

bool StepResult::is_finite() const {  // a larger norm could overflow the second moment
  return std::isfinite(loss) && gradient_norm < std::sqrt(std::numeric_limits<float>::max());
}

Trainer::Trainer(const Workload& work, const Layout& layout, const cluster::Communicator& ranks,
                 const kernels::Device& device, comm::Transport& transport)
    : work_(work),
      layout_(layout),
      ranks_(ranks),
      device_(device),
      transport_(transport),
      groups_(layout, work, ranks, transport),
      trained_(trained_share(work.model, work.tuning())),
      decoder_(work.model, layout.stages[groups_.pipeline->rank()].stage,
               {groups_.tensor->rank(), groups_.tensor->size()}, work.tuning(),
               {.rank = groups_.experts->rank(), .size = groups_.experts->size()}),
      store_(decoder_.params.units, groups_.for_store(), layout.zero_stage,
             at::device(device.place()).dtype(compute_type(work)), device.kernels()),
      optimizer_(store_, device, layout.offload_optimizer, work.offload_piece_values),
      share_(store_, optimizer_, device),
      timers_(device),
      runner_(work, layout, decoder_, store_, groups_, device, timers_) {
  if (work.rows.most_patches + work.most_validation_patches > 0) require_towers(work);
  if (work.frozen && !is_own_reference(work)) frozen_.emplace(work, layout, groups_, device, timers_);
  if (distils(work.run)) runner_.learn_from(frozen_->runner());
}

std::string Trainer::load(const weights::Source& trained, const weights::Source& frozen) {
  checkpoint::WeightsDigest digest;
  runner_.take_tower_from(frozen);
  cluster::agree_patiently(ranks_, "loading the weights", [&] {
    shards::load_state(trained, store_, optimizer_);
    digest.sum = shards::load_frozen(frozen, store_);
  });
  store_.publish_all();
  settle();
  return digest.over(ranks_).hex();
}

std::string Trainer::load_frozen_model(const weights::Source& source) {
  if (frozen_) return frozen_->load(source, ranks_);
  checkpoint::WeightsDigest digest;
  cluster::agree_patiently(ranks_, "loading the starting weights",
                           [&] { digest.sum = shards::load_starting(source, store_); });
  store_.publish_starting();
  settle();
  return digest.over(ranks_).hex();
}

std::optional<StepResult> Trainer::compute_gradient(const StepRows& rows, const Interruption& interruption) {
  const auto compute = [&] {
    return with_pictures(rows, [&](const StepRows& sound) {
      store_.zero_gradients();
      return run(Pass::training, sound, interruption);
    });
  };
  const kernels::WithShortcuts* faster = kernels::shortcuts_of(device_.kernels());
  if (faster == nullptr) return compute();
  const int64_t taken_before = faster->shortcuts_taken();
  std::optional<StepResult> result = compute();
  if (!result || result->is_finite()) return result;

  std::array taken{static_cast<double>(faster->shortcuts_taken() - taken_before)};
  ranks_.max("looking for the cause of a non-finite step", taken);
  if (taken[0] == 0) return result;
  faster->allow_shortcuts(false);
  result = compute();
  if (result && result->is_finite()) {
    log::warn("step ", rows.step + 1, " was not finite with cuDNN's attention, and is without it; this launch goes on ",
              "with flash attention");
  } else {
    faster->allow_shortcuts(true);
  }
  return result;
}

std::optional<StepResult> Trainer::evaluate(const StepRows& rows, const Interruption& interruption) {
  return with_pictures(rows, [&](const StepRows& sound) { return run(Pass::evaluation, sound, interruption); });
}

std::optional<StepResult> Trainer::run(Pass pass, const StepRows& rows, const Interruption& interruption) {
  if (trains_pairs(work_.run)) return run_pairs(pass, rows, interruption);
  if (distils(work_.run)) {
    objective::Distillation distillation(work_.run, work_.frozen->shared_tokens,
                                         std::bind_front(&StageRunner::lend_head, &frozen_->runner()));
    return run(pass, rows, distillation, interruption);
  }
  objective::Supervised supervised(work_.run.enable_dft_loss);
  return run(pass, rows, supervised, interruption);
}

std::optional<StepResult> Trainer::run(Pass pass, const StepRows& rows, objective::Objective& objective,
                                       const Interruption& interruption) {
  const nn::Totals totals = make_totals(objective);
  std::optional<StepResult> result =
      carry_out({.pass = pass, .sides = trained_sides(work_.run)}, rows, objective, totals, interruption);
  if (result) read_totals(pass, totals, *result);
  return result;
}

nn::Totals Trainer::make_totals(const objective::Objective& objective) const {
  return {objective.metrics(), device_.place()};
}

Trainer::Dealt Trainer::deal(const StepRows& rows, Sides sides) const {
  Dealt dealt;
  for (const RowSize& whole : rows.sizes) {
    const RowSize& size = dealt.sizes.emplace_back(computed_size(work_, whole, sides));
    const double teaching = distils(work_.run) ? kForwardShare * model_flops(work_.frozen->model, size) : 0;
    dealt.costs.push_back(tuned_flops(work_.model, trained_, size) + teaching);
  }
  dealt.shares = deal_rows(dealt.costs, layout_.mesh.size(Axis::data));
  return dealt;
}

std::optional<StepResult> Trainer::carry_out(const Course& course, const StepRows& rows,
                                             objective::Objective& objective, const nn::Totals& totals,
                                             const Interruption& interruption) {
  const Pass pass = course.pass;
  StepResult result;
  const Dealt dealt = deal(rows, course.sides);
  for (size_t row = 0; row < rows.sizes.size(); ++row) {
    result.flops += dealt.costs[row];
    result.tokens += dealt.sizes[row].tokens;
    result.targets += dealt.sizes[row].targets;
    result.has_pictures = result.has_pictures || rows.sizes[row].patches > 0;
  }
  if (result.has_pictures) {
    require_towers(work_);
    runner_.load_tower(ranks_);
    if (frozen_) frozen_->runner().load_tower(ranks_);
  }
  const std::vector<int64_t>& own = dealt.shares[layout_.mesh.index(ranks_.rank(), Axis::data)];
  for (const int64_t row : own) result.own_flops += dealt.costs[row];

  // All ranks end on the same index, since the last micro-batch carries the reductions. A rank with no rows, or that
  // must join another's gathering and reducing, runs micro-batches of padding.
  const auto split = [&](const std::vector<int64_t>& share) {
    return split_into_micro_batches(share, dealt.sizes, layout_.batch);
  };
  for (const std::vector<int64_t>& share : dealt.shares)
    result.micro_batches = std::max<int64_t>(result.micro_batches, std::ssize(split(share)));
  const int64_t end = result.micro_batches;
  std::vector<std::vector<int64_t>> own_batches = split(own);
  const int64_t begin = layout_.ranks_keep_step() ? 0 : end - std::max<int64_t>(1, std::ssize(own_batches));
  own_batches.resize(end - begin);
  const bool drops = pass == Pass::training && work_.tuning().dropout > 0;
  const double scale = trains_pairs(work_.run) ? 1 : 1 / static_cast<double>(std::max<int64_t>(1, result.targets));
  const auto shard = [&](int64_t index) {
    std::vector<Row> taken;
    std::vector<uint64_t> keys;
    for (const int64_t row : own_batches[index - begin]) {
      taken.push_back(rows.read(row));
      if (drops) keys.push_back(random_bits(random_bits(work_.run.seed, rows.step), row));
    }
    if (decoder_.head) objective.prepare(index, own_batches[index - begin], taken);
    for (Row& row : taken) row = sides_of(std::move(row), course.sides);
    const std::vector<int32_t> shared = shared_lengths(work_, taken);
    const auto shard_of = [&](int rank) { return shard_tokens(taken, layout_.mesh, rank, scale, keys, shared); };
    if (!result.has_pictures) return shard_of(ranks_.rank());
    return shard_with_pictures(taken, layout_.mesh, ranks_.rank(), shard_of, rows.patches, keys);
  };
  MicroBatches batches{.shard = shard, .last = end - 1, .objective = objective, .totals = totals};
  if (pass == Pass::training && work_.model.split_limits().experts > 0) {
    batches.routers = &routers_.emplace(work_, layout_.mesh, ranks_.rank(), result.tokens, device_);
  }

  const int stage = groups_.pipeline->rank(), stages = groups_.pipeline->size();
  for (int64_t done = 0; done < end;) {
    const int64_t from = std::max(begin, done);
    done = std::min(end, done + interruption.interval);
    if (pass == Pass::training) {
      const auto plan = layout_.overlaps_pipeline ? plan_overlapped_schedule : plan_schedule;
      runner_.run(plan(stage, stages, from, std::max(from, done)), batches);
    } else {
      const bool is_as_begun = pass == Pass::frozen && !frozen_;
      StageRunner& runner = pass == Pass::frozen && frozen_ ? frozen_->runner() : runner_;
      if (is_as_begun) store_.swap_starting_weights();
      runner.evaluate(plan_forward_schedule(stage, stages, from, std::max(from, done)), batches);
      if (is_as_begun) store_.swap_starting_weights();
    }
    if (done == end) break;
    store_.finish_gathering();
    if (interruption.wanted(static_cast<double>(done) / static_cast<double>(end))) {
      store_.settle();  // a reduction in flight would otherwise land in the next gradient
      return std::nullopt;
    }
  }
  return result;
}

void Trainer::read_totals(Pass pass, const nn::Totals& totals, StepResult& result) {
  const at::Tensor host = device_.host_buffer(totals.values().sizes(), at::kDouble);
  if (pass == Pass::training) {
    timers_.time(Phase::reduce, [&] {
      store_.finish_gradients();
      store_.add_gradient_squares(device_.kernels(), totals.values().narrow(0, nn::Totals::kGradientSquares, 1));
    });
  }
  device_.copy(host, totals.values()).wait();
  transport_.synchronize();
  timers_.resolve();
  const std::span values(host.data_ptr<double>(), host.numel());
  ranks_.sum("summing the loss and the gradient norm", values);
  result.loss = values[nn::Totals::kLoss];
  result.correct = values[nn::Totals::kCorrect];
  result.gradient_norm = std::sqrt(values[nn::Totals::kGradientSquares]);
  result.metrics = totals.metrics(values);
  if (pass == Pass::training && routers_) read_routers(result);
}

void Trainer::read_routers(StepResult& result) const {
  RouterTotals::Sums sums = routers_->over(ranks_);
  result.loads = std::move(sums.loads);
  const double weight = balancing_weight(work_.run, work_.model);
  if (weight == 0) return;
  result.loss += weight * sums.balancing_loss;
  result.metrics["aux_loss"] = {.sum = sums.balancing_loss, .count = 1};
}

void Trainer::apply_gradient(const StepResult& result, double learning_rate, int64_t update,
                             int64_t updates_without_pictures) {
  const RunConfig& run = work_.run;
  const double clip = run.max_grad_norm > 0 ? std::min(1.0, run.max_grad_norm / (result.gradient_norm + 1e-6)) : 1;
  const kernels::AdamStep step{.learning_rate = learning_rate,
                               .beta1 = run.adam_beta1,
                               .beta2 = run.adam_beta2,
                               .epsilon = run.adam_epsilon,
                               .weight_decay = run.weight_decay,
                               .gradient_scale = clip,
                               .update = update};
  std::vector<std::optional<kernels::AdamStep>> in_tower;
  if (decoder_.params.tower_units > 0) {
    in_tower = tower_updates(work_, step, result.has_pictures ? update - updates_without_pictures : 0);
  }
  timers_.time(Phase::optimizer, [&] { optimizer_.step(step, in_tower); });
}

std::vector<checkpoint::Region> Trainer::regions(bool with_moments, bool copy) {
  settle();
  std::vector<checkpoint::Region> regions = share_.regions(with_moments, copy);
  if (copy) transport_.synchronize();
  return regions;
}

void Trainer::settle() {
  if (frozen_) frozen_->settle();
  store_.settle();
  transport_.synchronize();
}

}  // namespace longhaul::train
