#include "longhaul/plan/memory.hpp"

#include "longhaul/base/text.hpp"
#include "longhaul/plan/elasticity.hpp"

namespace longhaul {

double host_bytes(const MemoryEstimate& memory, bool on_gpu) {
  constexpr double kGpuProcess = 3.0 * (1 << 30);  // CUDA's and NCCL's libraries, and the weights on their way in
  return on_gpu ? memory.offloaded + kGpuProcess : memory.total();
}

std::string memory_advice(const Workload& work, const Layout& layout) {
  const RunConfig& run = work.run;
  std::vector<std::string> advice;
  if (run.gradient_checkpointing == false) advice.emplace_back("gradient_checkpointing: auto");
  if (run.vit_gradient_checkpointing == false && work.rows.most_patches > 0)
    advice.emplace_back("vit_gradient_checkpointing: auto");
  if (layout.batch.micro > 1 && read_elasticity(run.elasticity)) {
    advice.emplace_back("smaller micro_batch_sizes in elasticity");
  } else if (layout.batch.micro > 1 && (run.per_device_train_batch_size > 1 || run.micro_batch_size)) {
    advice.emplace_back(run.per_device_train_batch_size > 1 ? "per_device_train_batch_size: 1" : "micro_batch_size: 1");
  }
  if (layout.mesh.ranks() > 1 && gives_sizes(run)) advice.emplace_back("removing the layout's sizes");
  if (layout.mesh.shard_size() > 1 && run.zero_stage.value_or(3) < 3) advice.emplace_back("zero_stage: auto");
  if (layout.nodes.crossing == Crossing::once_a_step && run.between_nodes != "auto")
    advice.emplace_back("between_nodes: auto");
  if (layout.overlaps_pipeline && run.pipeline_overlap == true) advice.emplace_back("pipeline_overlap: auto");
  if (work.on_gpu && run.offload_optimizer == false) advice.emplace_back("offload_optimizer: auto");
  if (work.on_gpu && run.offload_activations == false) advice.emplace_back("offload_activations: auto");
  if (run.tuner_type == "full" && !work.evaluates_only) advice.emplace_back("tuner_type: lora");
  if (work.model.formats.empty() && (run.tuner_type == "lora" || work.evaluates_only))
    advice.emplace_back("quant_bits: 4");
  if (work.rows.most_patches > 0) advice.emplace_back("a smaller max_pixels");
  advice.insert(advice.end(), {"a smaller max_length", "more ranks"});
  return str("Try ", join(advice, ", or "), '.');
}

}  // namespace longhaul
