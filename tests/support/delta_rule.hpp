#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <vector>

namespace longhaul::test {

// The gated delta rule as it is defined, for one document: q and k are [T,H,Dk], v [T,H,Dv], and the gates [T,H].
// Returns [T,H,Dv], and leaves the last state in `state` [H,Dk,Dv].
inline at::Tensor token_by_token(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                 const at::Tensor& log_decay, const at::Tensor& beta, at::Tensor& state) {
  const std::vector<at::Tensor> queries = q.unsqueeze(2).unbind(), keys = k.unsqueeze(2).unbind(),
                                values = v.unsqueeze(2).unbind(),
                                kept = log_decay.exp().unsqueeze(2).unsqueeze(3).unbind(),
                                shares = beta.unsqueeze(2).unsqueeze(3).unbind();
  std::vector<at::Tensor> outputs;
  for (size_t token = 0; token < keys.size(); ++token) {
    state = state * kept[token];
    state = state + keys[token].mT().bmm(shares[token] * (values[token] - keys[token].bmm(state)));
    outputs.push_back(queries[token].bmm(state));
  }
  return at::stack(outputs).squeeze(2);
}

}  // namespace longhaul::test
