#pragma once

#include <string>
#include <vector>

#include "config/complaints.hpp"
#include "config/keys.hpp"
#include "config/settings.hpp"

// The keys that mix datasets, and that fill in their records and the chat template.
namespace longhaul {

KeyArea dataset_keys();

// Puts enable_thinking and preserve_thinking into chat_template_kwargs, and complains of keys that do not go together.
void settle_dataset_keys(const std::vector<Setting>& settings, RunConfig& config, Complaints& complaints);

// A value of agent_template, with the text that it makes of a call of `probe` with the argument `key: value`, less all
// white space.
struct AgentTemplate {
  std::string name, call;
};
const std::vector<AgentTemplate>& agent_templates();

}  // namespace longhaul
