#include "plan/time_model.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/config/objective.hpp"
#include "longhaul/plan/nodes.hpp"
#include "longhaul/plan/picture_shard.hpp"
#include "longhaul/plan/pipeline.hpp"

namespace longhaul {
namespace {

// Attention's backward pass makes the scores again, so it runs seven products where six are counted, two of them
// forward; and its softmax takes about an eighth of the time.
constexpr double kMixingEfficiency = 6.0 / 7 * 7 / 8, kMixingForwardShare = 2.0 / 7;

// Recomputing leaves out a layer's last product, which is about a quarter of them.
constexpr double kRecomputedShare = 0.75;

// What a layer can keep is written and read once in the forward pass, and twice each in the backward pass.
constexpr double kForwardTouches = 2, kTouches = 6;

// At each stop of the ring, the output and the queries' gradient are each read, added to a sum, and written.
constexpr double kRingTouches = 6;

// On GPUs the ring's many short kernels share the device with its transfers: ring-flash-attention measures 90% of the
// ideal. On any device, a chunk's last tile of queries is half empty on average.
constexpr double kGpuRingEfficiency = 0.9, kQueryTile = 128;

// A logit is read for the softmax's sum, and read and written for its gradient; its exponential costs as much again.
constexpr double kLogitTouches = 6;

// AdamW reads and writes 12 bytes a value, reads the gradient twice, and writes the working weight.
constexpr double kUpdateBytes = 2 * 12 + 2 * 4 + 4;

// Calls of a layer, forward and backward: see nn::Block, parallel::Ulysses and, for each stop, parallel::Ring.
constexpr double kTensorCalls = 10, kUlyssesCalls = 4, kRingCalls = 3;

// A layer's hundred or so kernels take this long however few their tokens, and a collective however few its bytes.
constexpr double kLayerSeconds = 300e-6, kGpuLatency = 15e-6, kCpuLatency = 60e-6, kNetworkLatency = 15e-6;

// A GPU's transfers can hide behind so much of the computing beside them. A CPU's cores do the copying themselves.
constexpr double kHidingShare = 0.5;

// What a rank carries between nodes is copied to be sent, and added to its owner's sum, which is wider.
constexpr double kCarryingTouches = 6;

// Calls of a layer's first tile, which nothing hides: the counts, and the rows there and back in each pass.
constexpr double kExpertCalls = 5;

// Assumed: the standard deviation of the experts' loads, as a share of their mean.
constexpr double kLoadDeviation = 0.5;

// How much more than an even share the busiest of `ranks` gets, if each holds `each` experts. The largest of n normal
// values is about sqrt(2 ln n) deviations above their mean.
double excess_load(double each, int ranks) { return kLoadDeviation * std::sqrt(2 * std::log(ranks) / each); }

void add(StepTime& sum, const StepTime& part, double weight) {
  sum.compute += weight * part.compute;
  sum.recomputation += weight * part.recomputation;
  sum.communication += weight * part.communication;
  sum.offloading += weight * part.offloading;
}

}  // namespace

TimeModel::TimeModel(const Workload& work, const Allocation& allocation, RowModel& rows, const HeldParams& whole,
                     const TimeModel* frozen)
    : work_(work),
      rows_(rows),
      frozen_(frozen),
      rates_(allocation.rates),
      product_rate_(work.bfloat16() ? rates_.bfloat16 : rates_.float32),
      neighbours_(allocation.neighbours()),
      ranks_per_node_(allocation.ranks() / allocation.nodes()),
      tower_(work, rows.usual()) {
  for (int64_t layer = 0; layer < work.model.layers(); ++layer) {
    const BlockSpec& block = work.model.blocks[layer];
    const auto tokens = static_cast<double>(rows.usual().tokens);
    const auto squares = static_cast<double>(rows.usual().squared_lengths);
    LayerWork sum{.product_flops = 2 * tokens * static_cast<double>(block.active_parameters),
                  .parameters = whole.active[layer].all};
    if (const auto* experts = block.find<ExpertsSpec>()) {
      sum.experts = static_cast<double>(experts->count);
      sum.expert_parameters = whole.experts[layer].all * static_cast<double>(experts->chosen) / sum.experts;
    }
    for (const SublayerSpec& sublayer : block.sublayers) {
      const double flops = std::visit([&](const auto& op) { return op.mixing_flops(tokens, squares); }, sublayer.op);
      const double wide = work.on_gpu ? traits_of(sublayer.op).wide_mixing : 0;
      sum.wide_flops += wide * flops;
      if (wide == 0) sum.mixing_flops += flops;
    }
    layers_.push_back(sum);
  }
}

TimeModel::Micro TimeModel::micro_batch(const Layout& layout) const {
  const Mesh& mesh = layout.mesh;
  const DealtRows& dealt = rows_.dealt(mesh.size(Axis::data));
  const auto row_tokens = static_cast<double>(rows_.usual().tokens);
  auto rows = static_cast<double>(layout.batch.micro);
  if (const auto& joined = layout.batch.joined) {
    rows = std::clamp(std::floor(static_cast<double>(joined->tokens) / row_tokens), 1.0,
                      static_cast<double>(joined->rows));
  }
  const double count = std::ceil(dealt.count / rows);
  const double tokens = dealt.busiest / count * row_tokens * rows_.padding(mesh.size(Axis::ring));
  return {.count = count,
          .rows = dealt.busiest / count,
          .tokens = std::max<double>(tokens / mesh.sequence_size(), mesh.size(Axis::tensor))};
}

TimeModel::Links TimeModel::links(const Layout& layout) const {
  const Mesh& mesh = layout.mesh;
  // Of a group of `size` ranks within a run of `span`, whose members on a node may pool `cards` network cards.
  const auto link = [&](int size, int span, int cards = 1) {
    const bool leaves_node = size > 1 && neighbours_ % span != 0;
    const double latency = (work_.on_gpu ? kGpuLatency : kCpuLatency) + (leaves_node ? kNetworkLatency : 0);
    // NCCL's collectives go in rounds that double the distance; over MPI a rank meets each of the others.
    return Link{.rate = leaves_node ? std::min(rates_.within_node, cards * rates_.between_nodes) : rates_.within_node,
                .latency = latency * (work_.on_gpu ? std::log2(size) : size - 1)};
  };
  const int tensor = mesh.size(Axis::tensor), ulysses = mesh.size(Axis::ulysses), shards = mesh.shard_size();
  // Of ranks that hold the same, and lie `apart` from one another.
  const auto replicas = [&](int size, int apart, Owners owners) {
    ReplicaLinks links{
        .ranks = size,
        .direct = link(size, shards * tensor, work_.on_gpu ? std::clamp(ranks_per_node_ / apart, 1, size) : 1)};
    if (carried_share(layout.nodes, owners) == 0) return links;
    links.spread = owners == Owners::experts ? layout.nodes.experts : layout.nodes.dense;
    links.on_node = link(links.spread.fewest, 1);
    links.across = link(links.spread.nodes, shards * tensor);
    return links;
  };
  return {.tensor = link(tensor, tensor),
          .ulysses = link(ulysses, ulysses * tensor),
          .ring = link(std::min(2, mesh.size(Axis::ring)), mesh.sequence_size() * tensor),
          .experts = link(mesh.experts, mesh.experts * tensor),
          .pipeline = link(std::min(2, mesh.size(Axis::pipeline)), mesh.ranks()),
          .shards = replicas(shards, tensor, Owners::dense),
          .expert_replicas = replicas(mesh.expert_replicas(), mesh.experts * tensor, Owners::experts)};
}

double TimeModel::exposed(double transfer, double compute) const {
  return work_.on_gpu ? std::max(0.0, transfer - kHidingShare * compute) : transfer;
}

TimeModel::Traffic TimeModel::among_replicas(const Mesh& mesh, const HeldParams& held, const Stage& stage,
                                             const Links& links, const Rounds& near, const Rounds& far) const {
  const auto among = [&](const ReplicaLinks& replicas, const Held& part, double units) {
    // Each of `ranks` sends all but its own part of a `share` of the units.
    const auto over = [&](const Link& link, const Rounds& rounds, int ranks, double share) {
      const double whole = rounds.bytes_each.all * part.room + rounds.bytes_each.trained * part.trained;
      const double bytes = whole * share * sent_share(ranks);
      return Traffic{.bytes = bytes, .seconds = link.seconds(bytes, whole > 0 ? rounds.count * units : 0)};
    };
    const auto [nodes, fewest] = replicas.spread;
    if (nodes == 1) return over(replicas.direct, near, replicas.ranks, 1);
    Traffic across = over(replicas.across, far, nodes, 1.0 / fewest);
    across.seconds += kCarryingTouches * across.bytes / rates_.memory;
    return over(replicas.on_node, near, fewest, 1) + across;
  };
  const Held apart = mesh.experts > 1 ? held.all_experts(stage) : Held();  // else they travel with the rest
  const auto layers = static_cast<double>(stage.layers());
  return among(links.shards, held.all(stage) - apart, layers + 2) + among(links.expert_replicas, apart, layers);
}

// One product with every weight each way, and a third for the gradient of those that train.
double TimeModel::products(const Held& unit) const { return work_.evaluates_only ? 1 : 2 + unit.trained / unit.all; }

double TimeModel::ring_efficiency(int ring_ranks) const {
  if (ring_ranks == 1) return 1;
  const double document = static_cast<double>(rows_.usual().tokens) / rows_.documents();
  const auto filled = [](double queries) { return queries / (queries + kQueryTile / 2); };
  return filled(std::max(1.0, document / (2 * ring_ranks))) / filled(document) *
         (work_.on_gpu ? kGpuRingEfficiency : 1);
}

double TimeModel::head_seconds(const Mesh& mesh, const HeldParams& held, const Micro& micro) const {
  const RowSize& row = rows_.usual();
  // A document's targets lie together, so with few documents some sequence ranks get more than their share.
  const double sequence = mesh.sequence_size(), targets = micro.rows * static_cast<double>(row.targets) / sequence;
  const double crowding = std::min(sequence, static_cast<double>(row.tokens) / static_cast<double>(row.targets));
  const double own = targets * (1 + std::max(0.0, crowding - 1) / std::max(1.0, micro.rows * rows_.documents()));
  // Pairs are scored before their gradient is known, and all logits but a chunk's are then computed again.
  const auto chunk = static_cast<double>(work_.loss_chunk_tokens(mesh.size(Axis::tensor)));
  const double again = trains_pairs(work_.run) && held.head.trained > 0 && own > chunk ? 1 - chunk / own : 0;
  const double mismatched = rates_answers(work_.run) ? 1 : 0;
  const double flops = 2 * (products(held.head) + again + mismatched) * static_cast<double>(work_.model.hidden_size);
  return own * held.head_rows *
         (flops / product_rate_ + (1 + mismatched / 2) * kLogitTouches * (work_.bfloat16() ? 2 : 4) / rates_.memory);
}

// One micro-batch through one stage: forward, and unless the workload only evaluates, backward.
StepTime TimeModel::pass(const Layout& layout, const RankCosts& costs, const StagePlan& plan, const Micro& micro,
                         const Links& links) const {
  const Mesh& mesh = layout.mesh;
  const Stage& stage = plan.stage;
  const LayerCosts& declared = costs.training;
  const Extent& extent = declared.extent;
  const double scale = micro.tokens / extent.tokens;  // the costs are of the largest micro-batch
  const double rows = micro.tokens / static_cast<double>(rows_.usual().tokens);
  const double stops = extent.ring_ranks - 1, layers = static_cast<double>(stage.layers());

  const bool is_one_way = work_.evaluates_only;
  const double forward_passes = rates_answers(work_.run) ? 2 : 1, backward_passes = is_one_way ? 0 : 1;
  const double ways = forward_passes + backward_passes,
               sent_scale = scale * ways / 2;  // the declared traffic is of both ways
  const double mixing_rate = product_rate_ * kMixingEfficiency * ring_efficiency(extent.ring_ranks);

  Extent own_extent = extent;
  own_extent.tokens = micro.tokens;

  StepTime time{.compute = forward_passes * layers * kLayerSeconds};
  double mixing_seconds = 0, within = 0, beside_attention = 0, in_ring = 0, offloaded = 0;
  double expert_seconds = 0, to_experts = 0, expert_layers = 0, waiting_for_experts = 0;
  for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    const Keep keep = plan.keep[layer - stage.first_layer];
    const Cost& cost = declared.blocks[layer];
    const Held& held = costs.held.active[layer];
    const LayerWork& work = layers_[layer];
    const double product = rows * work.product_flops * held.all / work.parameters / product_rate_;
    const double touch = scale * cost.kept.everything / rates_.memory;
    const double merging = stops * kRingTouches * scale * (cost.kept.attention - cost.kept.input) / rates_.memory;
    const double row_seconds = work.mixing_flops / mixing_rate + work.wide_flops / rates_.float32;
    const double mixing = (rows * row_seconds / extent.tensor_ranks + merging) * (is_one_way ? kMixingForwardShare : 1);
    const ProductCosts::Seconds fp8 = costs.held.products[layer].fp8_seconds(own_extent, rates_);
    const double forward = product + fp8.forward;
    time.compute += fp8.forward + (is_one_way ? 0 : fp8.backward);
    time.compute += products(held) * product + mixing + (is_one_way ? kForwardTouches : kTouches) * touch;
    if (rates_answers(work_.run)) {  // KTO's mismatched sequences, which are about as long, run forward
      time.compute += forward + (is_one_way ? 1 : kMixingForwardShare) * mixing + kForwardTouches * touch;
    }
    if (keep != Keep::everything) time.recomputation += kRecomputedShare * forward + kForwardTouches * touch;
    if (keep == Keep::input) time.recomputation += kMixingForwardShare * mixing;
    mixing_seconds += mixing;
    if (work.experts > 0) {
      const int holders = extent.expert_ranks * extent.tensor_ranks;
      const double each = std::ceil(work.experts / holders);
      const double routed = products(held) * product * work.expert_parameters / work.parameters;
      time.compute += costs.held.products[layer].expert_launch_seconds(ways, rates_);
      expert_seconds += routed;
      waiting_for_experts += routed * excess_load(each, holders);
      ++expert_layers;
    }
    const double near = declared.sent_to_neighbours[layer][keep], ringless = declared.sent_without_ring[layer][keep];
    within += sent_scale * near;
    beside_attention += sent_scale * declared.sent_beside_attention[layer][keep];
    to_experts += sent_scale * (ringless - near);
    in_ring += sent_scale * (cost.sent[keep] - ringless);
    if (layout.offload_activations && !is_one_way) offloaded += scale * declared.offloaded[layer][keep];
  }
  if (stage.is_last) time.compute += head_seconds(mesh, costs.held, micro);
  if (stage.is_first) {  // with its norms and its GELU, a tower is taken to be as efficient as attention
    const TowerFlops tower = tower_.of(micro.rows, peer_count(mesh), plan.tower_keep);
    time.compute += tower.computed / (product_rate_ * kMixingEfficiency);
    time.recomputation += tower.recomputed / (product_rate_ * kMixingEfficiency);
  }
  // However few the tokens, the weights are read each way, and their gradient is read and written. Packed
  // ones are also written and read once more.
  const Held held = costs.held.all(stage);
  time.compute += (ways * extent.element * (held.room + 2 * held.packed) + 2 * 4 * held.trained) / rates_.memory;
  const double busy = time.compute + time.recomputation;

  // An end of the model crosses the tensor split once each way.
  const int cuts = !stage.is_first + !stage.is_last;
  within += scale * ways * (2 - cuts) * extent.gathered() * sent_share(extent.tensor_ranks);
  const double between_stages = sent_scale * cuts * (extent.hidden() + declared.layer_inputs);
  const double near_rate = std::min(links.tensor.rate, links.ulysses.rate);
  const double passing_on = links.pipeline.seconds(between_stages, cuts);
  time.communication = (within - beside_attention) / near_rate +
                       layers * (kTensorCalls * links.tensor.latency + kUlyssesCalls * links.ulysses.latency) +
                       exposed(beside_attention / near_rate + in_ring / links.ring.rate, mixing_seconds) +
                       layers * stops * kRingCalls * links.ring.latency +
                       (layout.overlaps_pipeline ? exposed(passing_on, busy) : passing_on);
  time.communication += exposed(to_experts / links.experts.rate, expert_seconds) +
                        expert_layers * kExpertCalls * links.experts.latency + waiting_for_experts;
  time.bytes_sent = within + in_ring + to_experts + between_stages;

  if (layout.zero_stage >= 2) {  // gradients are cleared, reduced, and added to the shard; stage 3 gathers each way
    const double gatherings = layout.zero_stage >= 3 ? ways : 0;
    const bool crosses = layout.nodes.crossing != Crossing::once_a_step;
    const auto traffic = [&](const Rounds& near, const Rounds& far) {
      return among_replicas(mesh, costs.held, stage, links, near, crosses ? far : Rounds());
    };
    const Rounds weights{.count = gatherings, .bytes_each = {.all = gatherings * extent.element}};
    const Traffic sharding =
        traffic(weights, weights) + traffic({.count = backward_passes, .bytes_each = {.trained = 4}},
                                            {.count = backward_passes, .bytes_each = {.trained = extent.element}});
    // Weights that cross for each use have only then reached their node, when they are needed.
    const double late = layout.nodes.crossing == Crossing::by_node ? traffic(weights, {}).seconds : 0;
    const double unshared = mesh.expert_replicas() > 1 ? 0 : costs.held.all_experts(stage).trained;
    const double cleared = held.trained - unshared, added = costs.held.shard(stage, mesh).trained - unshared;
    time.communication += late + exposed(sharding.seconds - late, busy) + 4 * (cleared + 3 * added) / rates_.memory;
    time.bytes_sent += sharding.bytes;
  }
  time.offloading = exposed(2 * offloaded / rates_.host_link, busy);
  return time;
}

// What a stage does once a step.
StepTime TimeModel::update(const Layout& layout, const RankCosts& costs, const Stage& stage, const Links& links,
                           double pass_seconds) const {
  const int64_t zero = layout.zero_stage;
  const int shards = layout.mesh.shard_size();
  const double trained = costs.held.all(stage).trained;
  const double own = zero > 0 ? costs.held.shard(stage, layout.mesh).trained : trained;
  const double element = costs.training.extent.element;
  const auto traffic = [&](const Rounds& near, const Rounds& far) {
    return among_replicas(layout.mesh, costs.held, stage, links, near, far);
  };
  // By node, sums cross in the weights' type. Stage 0 then gathers them as they are.
  const bool keeps_on_node = layout.nodes.crossing == Crossing::once_a_step;
  const Rounds none, wide{.count = 1, .bytes_each = {.trained = 4}},
      narrow{.count = 1, .bytes_each = {.trained = element}};
  const Traffic reduced = traffic(zero < 2 ? wide : none, zero < 2 || keeps_on_node ? narrow : none) +
                          (zero == 0 ? traffic(wide, wide) : Traffic());
  const bool holds_whole = zero == 1 || zero == 2;
  const Traffic gathered = traffic(holds_whole ? narrow : none, holds_whole || keeps_on_node ? narrow : none);
  // Gradients travel beside the last backward pass, and weights beside the next forward pass, which is half as long.
  const double waiting = exposed(reduced.seconds, pass_seconds) + exposed(gathered.seconds, pass_seconds / 2);
  const bool shares_table = costs.held.is_tied && stage.is_first != stage.is_last;
  const double table = shares_table ? 4 * costs.held.head.trained / (zero > 0 ? shards : 1) : 0;
  return {.compute = (kUpdateBytes * own + 4 * (zero >= 2 ? own : trained)) / rates_.memory,  // and clears gradients
          .communication = waiting + table / links.pipeline.rate,
          .offloading = layout.offload_optimizer ? 12 * own / rates_.host_link : 0,  // both ways at once
          .bytes_sent = reduced.bytes + gathered.bytes + table};
}

StepTime TimeModel::step(const Layout& layout, const RankCosts& costs) const {
  const Micro micro = micro_batch(layout);
  const Links all_links = links(layout);
  const DealtRows& dealt = rows_.dealt(layout.mesh.size(Axis::data));
  const int stages = layout.mesh.size(Axis::pipeline);
  StepTime time;
  double slowest = 0, through = 0, slowest_update = 0;
  for (const StagePlan& plan : layout.stages) {
    StepTime each = pass(layout, costs, plan, micro, all_links);
    if (frozen_ != nullptr) {
      const Stage& stage = costs.frozen->stages[&plan - layout.stages.data()];
      const StagePlan forward{.stage = stage, .keep = std::vector(stage.layers(), Keep::everything)};  // no recomputing
      const StepTime more = frozen_->pass(layout, costs.frozen->costs, forward, micro, all_links);
      add(each, more, 1);
      each.bytes_sent += more.bytes_sent;
    }
    const StepTime once = update(layout, costs, plan.stage, all_links, each.compute + each.recomputation);
    add(time, each, micro.count * dealt.mean / dealt.busiest / stages);
    add(time, once, 1.0 / stages);
    time.bytes_sent = std::max(time.bytes_sent, micro.count * each.bytes_sent + once.bytes_sent);
    slowest = std::max(slowest, each.total());
    through += each.total();
    slowest_update = std::max(slowest_update, once.total());
  }
  // The other stages wait while the costliest micro-batch passes, and again after each vote.
  const double drains = std::ceil(micro.count / static_cast<double>(micro_batches_between_votes(stages, slowest)));
  const double waiting = (through - slowest) * (std::max(1.0, dealt.costliest / micro.rows) + drains - 1);
  time.idle = std::max(0.0, micro.count * slowest + waiting + slowest_update - time.total());
  return time;
}

}  // namespace longhaul
