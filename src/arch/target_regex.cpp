#include "arch/target_regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <set>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/error.hpp"

#include "arch/tower_tuning.hpp"

namespace longhaul {
namespace {

// PCRE2 reads all of Python's dialect that names call for, look-behind included, and bounds its backtracking.
class WholeMatch {
 public:
  explicit WholeMatch(const std::string& regex) {
    int error = 0;
    PCRE2_SIZE position = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(regex.data()), regex.size(),
                              PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &position, nullptr));
    if (!code_) reject(error, str(" at character ", position));
  }

  bool operator()(const std::string& name) const {
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, data_.get(), nullptr);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) reject(result, " on " + name);
    return result >= 0;
  }

 private:
  [[noreturn]] static void reject(int error, const std::string& where) {
    std::array<PCRE2_UCHAR, 256> text{};
    pcre2_get_error_message(error, text.data(), text.size());
    refuse("target_regex: ", reinterpret_cast<const char*>(text.data()), where);
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{pcre2_match_data_create(1, nullptr),
                                                                       pcre2_match_data_free};
};

// In the model's order.
std::vector<std::string> linear_modules(const ModelSpec& model) {
  std::set<std::string> routers;
  for (const BlockSpec& block : model.blocks) {
    const auto* experts = block.find<ExpertsSpec>();
    if (experts != nullptr && experts->router.is_linear_module) routers.insert(experts->router.logits.module);
  }
  std::vector<std::string> modules;
  for (const Part& part : model_parts(model)) {
    const std::string module = module_of(part.tensor.name);
    const bool is_linear = part.role == TensorRole::router ? routers.contains(module) : part.role == TensorRole::linear;
    if (is_linear) modules.push_back(module);
  }
  return modules;
}

}  // namespace

std::vector<std::string> modules_matching(const std::string& regex, const ModelSpec& model) {
  const WholeMatch matches(regex);
  std::vector<std::string> matched;
  std::set<std::string> left_out, names;
  for (const std::string& module : linear_modules(model)) {
    if (matches(module)) {
      matched.push_back(module);
    } else {
      left_out.insert(last_word(module));
    }
  }
  for (const std::string& module : matched)
    names.insert(left_out.contains(last_word(module)) ? module : last_word(module));
  return {names.begin(), names.end()};
}

void check_target_regex(const RunConfig& run, ModelSpec model) {
  const WholeMatch matches(run.target_regex);
  const Tuning frozen{.frozen_parts = frozen_parts_of(run, model)};
  model.hold_tower();
  model.tied_embeddings = false;
  for (const Part& part : model_parts(model)) {
    const std::string module = module_of(part.tensor.name);
    const bool is_other = part.role == TensorRole::table || part.role == TensorRole::convolution;
    if (is_other && matches(module)) {
      refuse("target_regex matches ", module, ", which can have no adapter; to train it, put it in modules_to_save");
    }
    if (part.role == TensorRole::linear && frozen.is_in_frozen_part(module) && matches(module)) {
      refuse("target_regex matches ", module, ", which freeze_vit, freeze_aligner or freeze_llm freezes; set that key ",
             "to false, or narrow the expression");
    }
  }
  const std::vector<std::string> modules = linear_modules(model);
  if (std::ranges::any_of(modules, std::cref(matches))) return;
  refuse("target_regex matches no linear module. It must match a whole name, such as ", modules.back(),
         "; start it with .* to match an ending");
}

}  // namespace longhaul
