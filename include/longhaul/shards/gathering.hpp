#pragma once

#include "longhaul/shards/relay.hpp"
#include "longhaul/shards/replicas.hpp"

namespace longhaul::shards {

// How one buffer of weights is put together from its replicas' shards. All calls are collective.
//
// By node, new weights cross only at `cross`, and are shared on the node at `share`. Were all sent at once, NCCL would
// start nothing else until the last was on its way, and the first layer would wait for all of them.
class Gathering {
 public:
  // The shards have changed. `whole` is undefined where it is held only while in use; else `own` lies in it.
  void publish(const Replicas& replicas, const Tensor& whole, const Tensor& own);

  // These take what was published one leg further each, and do nothing the second time.
  void cross();
  void share();

  // Starts filling a buffer that is held only while in use. What was published must have crossed.
  void fetch(const Replicas& replicas, const Tensor& whole, const Tensor& own);

  void wait();

 private:
  Relay relay_;
  bool must_cross_ = false, must_share_ = false;
  NodeRoute::Carried on_node_;  // where weights that are not held whole cross once a step
};

}  // namespace longhaul::shards
