#pragma once

namespace longhaul {

// Estimated seconds of a step. The parts are means over the ranks.
struct StepTime {
  double compute = 0;  // with the optimizer's
  double recomputation = 0;
  double communication = 0, offloading = 0;  // what compute does not hide
  double idle = 0;                           // uneven rows or stages, and a pipeline's filling and draining
  double bytes_sent = 0;                     // by the rank that sends most

  double total() const { return compute + recomputation + communication + offloading + idle; }
};

}  // namespace longhaul
