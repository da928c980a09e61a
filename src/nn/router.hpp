#pragma once

#include <optional>

#include "longhaul/arch/experts_spec.hpp"
#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/norm.hpp"

namespace longhaul::nn {

// What a router decided. K counts a token's experts.
struct Routing {
  Tensor choices;  // [T,K] int32, the same on all tensor ranks
  Tensor weights;  // [T,K] wide
  Tensor pull;     // [documents + 1,experts] wide: the balancing loss's gradient by a token's probabilities, if any
};

// See RouterSpec. From the logits on it computes in the wide type. Every tensor rank has all of it, and a part of its
// gradients.
class Router {
 public:
  Router(const ExpertsSpec& experts, const RouterSpec::Params& params);

  // Adds to the context's tally.
  Routing route(const Context& context, const Params& params, const Tensor& input) const;

  // Adds to the parameters' gradients and returns the input's.
  Tensor backward(const Context& context, const Params& params, const Tensor& input, const Routing& routing,
                  const Tensor& grad_weights) const;

 private:
  bool is_softmax() const { return spec_.scores == RouterSpec::Scores::softmax; }
  double logit_scale() const;

  Tensor normed(const Context& context, const Params& params, const Tensor& input) const;

  // [T,experts] wide. An adapter's inner values go to `inner`, where that is given.
  Tensor logits(const Context& context, const Params& params, const Tensor& normed, const Tensor& inner = {}) const;
  Tensor scores(const Tensor& logits) const;

  // From what is compared, [T,experts], to [T,K].
  Tensor choose(const Context& context, const Tensor& merits) const;
  Tensor within_best_groups(const Tensor& merits) const;

  // Counts the choices, and returns Routing::pull.
  Tensor tally(const Context& context, const Tensor& scores, const Tensor& choices) const;

  Tensor score_gradient(const Context& context, const Params& params, const Tensor& scores, const Routing& routing,
                        Tensor grad) const;

  RouterSpec spec_;
  RouterSpec::Params held_;
  int64_t layer_, chosen_;
};

}  // namespace longhaul::nn
