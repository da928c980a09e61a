#include "longhaul/train/evaluation.hpp"

#include <cmath>

#include "base/json.hpp"
#include "base/utf8.hpp"

namespace longhaul::train {

Json fields_of(const Evaluation& evaluation, const std::string& prefix, bool has_perplexity) {
  Json fields{{prefix + "loss", evaluation.loss}};
  if (has_perplexity) fields[prefix + "perplexity"] = std::exp(evaluation.loss);
  fields[prefix + "token_acc"] = evaluation.token_accuracy;
  for (const auto& [name, mean] : evaluation.metrics) fields[prefix + name] = mean.value();
  for (const auto& [name, loss] : evaluation.dataset_losses) {
    fields[prefix + "dataset_loss"][with_replacement_characters(name)] = loss;
  }
  return fields;
}

}  // namespace longhaul::train
