#include "longhaul/arch/block_spec.hpp"

#include <algorithm>

#include "longhaul/base/text.hpp"

namespace longhaul {

BlockParams BlockSpec::declare(UnitBuilder& unit) const {
  BlockParams params;
  for (const SublayerSpec& sublayer : sublayers) {
    params.sublayers.push_back(
        {.before = unit.norm(sublayer.before),
         .op = std::visit([&](const auto& op) { return OpParams(op.declare(unit)); }, sublayer.op),
         .after = unit.norm(sublayer.after),
         .joined = unit.norm(sublayer.joined)});
  }
  if (!output_scale.empty()) params.output_scale = unit.scalar_buffer(output_scale);
  return params;
}

// The block's own part follows nn::Block: it keeps each sublayer's input, and an op's output where a norm takes that.
// A joined sublayer's input is there already, and it keeps the sum instead.
Cost BlockSpec::cost(const Extent& extent) const {
  const double hidden = extent.hidden();
  Cost total;
  for (const SublayerSpec& sublayer : sublayers) {
    const OpTraits traits = traits_of(sublayer.op);
    const Cost op = std::visit([&](const auto& kind) { return kind.cost(extent); }, sublayer.op);
    const bool is_first = &sublayer == &sublayers.front(), is_last = &sublayer == &sublayers.back();

    ByKeep own = is_first ? ByKeep{hidden, hidden, hidden} : ByKeep{0, 0, hidden};
    if (sublayer.after) own += {0, traits.replays ? 0 : hidden, hidden};
    (total.kept += own) += op.kept;
    (total.recomputed += {own.everything - own.input, own.everything - own.attention, 0}) += op.recomputed;
    total.carried += op.carried;

    // Around the op: the gradient of the block's output and of this sublayer's; the op's input, unless that is the
    // stream; and the gradient of its output, unless that is the sublayer's.
    const bool gathers = traits.is_split && extent.tensor_ranks > 1;
    const double width = gathers ? extent.gathered() : hidden;
    const bool is_joined = sublayer.joined || (!is_last && (&sublayer + 1)->joined);  // the sum's gradient is held too
    const double around = (is_joined ? hidden : 0) + (is_last && output_scale.empty() ? 1 : 2) * hidden +
                          (gathers || sublayer.before ? width : 0) +
                          (gathers || sublayer.after || sublayer.scale != 1 ? width : 0);
    // The backward pass frees a sublayer's tensors before it comes to the earlier ones, and the op's output first.
    const auto peak = [&](Keep keep) {
      const double held = own.everything + op.kept[keep] + op.recomputed[keep];
      return std::max(total.scratch[keep] - held, around + op.scratch[keep] - (sublayer.after ? hidden : 0));
    };
    total.scratch = {peak(Keep::input), peak(Keep::attention), peak(Keep::everything)};

    // A forward pass crosses the tensor split twice, and a backward pass three times.
    const double crossing = traits.is_split ? extent.gathered() * sent_share(extent.tensor_ranks) : 0;
    const bool reruns = traits.replays || sublayer.after || !is_last || sublayer.joined;
    const bool reruns_anyway = traits.replays || (!sublayer.after && (!is_last || sublayer.joined));
    (total.sent += {(reruns ? 7 : 5) * crossing, (reruns_anyway ? 7 : 5) * crossing, 5 * crossing}) += op.sent;
  }
  return total;
}

// A weight takes one product forward and two backward.
double BlockSpec::flops(double tokens, double squared_lengths) const {
  double total = 6 * tokens * static_cast<double>(active_parameters);
  for (const SublayerSpec& sublayer : sublayers) {
    total += std::visit([&](const auto& op) { return op.mixing_flops(tokens, squared_lengths); }, sublayer.op);
  }
  return total;
}

std::string BlockSpec::settings() const {
  std::string text;
  for (const SublayerSpec& sublayer : sublayers) {
    text += std::visit([](const auto& op) { return op.settings(); }, sublayer.op);
    if (sublayer.scale != 1) text += str(" branch ", sublayer.scale);
    if (sublayer.joined) text += " joined";
  }
  return text;
}

}  // namespace longhaul
