#pragma once

#include <set>
#include <string>
#include <vector>

#include "config/complaints.hpp"
#include "config/settings.hpp"

// Reads the keys of ms-swift by the tables in ms_swift_keys.cpp.
namespace longhaul::ms_swift {

// Rewrites other spellings as our keys. The settings have one source, within which two spellings must agree.
std::vector<Setting> translate(const std::vector<Setting>& settings, Complaints& complaints);

// Complains of each fixed key whose value asks for something that the run would not do.
void check_fixed(const std::vector<Setting>& settings, const RunConfig& config, Complaints& complaints);

// Megatron counts tensor ranks among its expert ranks. Here they divide each expert rank's experts again, so fewer
// expert ranks leave a rank the same share.
void count_expert_ranks(const std::vector<Setting>& settings, RunConfig& config);

void note_ignored(const std::vector<Setting>& settings);

// The keys which show that the settings were written for `swift sft`. None if they were for `megatron sft`.
std::set<std::string> own_keys(const std::vector<Setting>& settings);

// Refuses a new run whose config was written for ms-swift and leaves out tuner_type, whose default differs there.
void check_tuner_is_meant(const RunConfig& config);

// `deepspeed` stands for several keys, and as a flag it replaces all that the file's would set.
void drop_replaced_preset(std::vector<Setting>& file, const std::vector<Setting>& flags);

}  // namespace longhaul::ms_swift
